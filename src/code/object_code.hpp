#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "code/library.hpp"
#include "code/signature.hpp"
#include "lifetime/access.hpp"
#include "tenure/object_code.hpp"

namespace tenure::detail {

class ObjectCodeImpl final : public Resource {
 public:
  // `unreadable` says why a file gave no code, if so.
  ObjectCodeImpl(CodeType type, std::string code, ObjectCode::Options given, std::string unreadable);

  const char* kind() const noexcept override { return "ObjectCode"; }
  std::string name() const override { return options_.name; }
  // Such as "the cubin 'saxpy'".
  std::string describe() const;

  const ObjectCode::Options& options() const { return options_; }
  const std::string& ptx() const { return options_.ptx; }
  // As it was given. Throws if its file could not be read.
  const std::string& code() const;
  // As a driver or a linker wants it. Throws if it is truncated, too.
  std::string image() const;
  // Loads it on first use.
  Library& library();
  // The kinds of a kernel's parameters, or none if the code does not record them.
  RecordedParameters parameter_kinds(const std::string& symbol) {
    std::call_once(kinds_read_, [&] { kinds_.emplace(ptx(), code_); });
    return kinds_->of(symbol);
  }

  const CodeType type;
  // Python gives the symbols back as they came: as bytes from a compiler, or as the user's own strs.
  std::atomic<bool> symbols_were_text{false};

 private:
  std::string code_;
  ObjectCode::Options options_;
  const std::string unreadable_;
  std::atomic<Library*> library_{nullptr};
  std::once_flag kinds_read_;
  std::optional<RecordedKinds> kinds_;
};

}  // namespace tenure::detail
