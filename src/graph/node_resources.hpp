#pragma once

#include <string>
#include <vector>

#include "base/text.hpp"
#include "lifetime/access.hpp"

namespace tenure::detail {

// What one node uses. It is filled once, and then shared by the node, its copies and its executables.
class NodeResources final : public Resource {
 public:
  // `named` is one of the future operands, whose name follows the label in reports.
  NodeResources(ContextState* context, const char* label, Resource* named = nullptr,
                Visibility visibility = Visibility::listed)
      : Resource(context, Release::plain, visibility), label_(label), named_(named), first_(kept().size()) {
    if (named != nullptr) Access::pin(*named);
  }
  ~NodeResources() override {
    if (named_ != nullptr) Access::unpin(*named_);
  }

  const char* kind() const noexcept override { return "graph node"; }
  std::string name() const override { return named_ != nullptr ? cat(label_, " ", named_->name()) : label_; }

  // Null past the last. The operands are in the order in which they were kept: a kernel before its arguments,
  // a destination before its source.
  Resource* operand(std::size_t position) const noexcept {
    return first_ + position < kept().size() ? kept(first_ + position) : nullptr;
  }

 private:
  const char* const label_;
  Resource* const named_;
  const std::size_t first_;
};

// What a call lets go of under a lock. It is dropped once that is unlocked.
using Garbage = std::vector<Hold<Resource>>;

}  // namespace tenure::detail
