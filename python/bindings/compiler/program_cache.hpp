#pragma once

#include <nanobind/nanobind.h>

#include "tenure/program_cache.hpp"

namespace tenure::python {

// Adapts a tenure.utils.ProgramCacheResource for the length of one call. The caller must hold the GIL
// whenever it uses the cache.
class CacheArgument final : public ProgramCache {
 public:
  explicit CacheArgument(nanobind::handle object);

  std::optional<std::string> get(std::string_view key) override;
  void put(std::string_view key, std::string_view value) override;

 private:
  nanobind::handle object_;
};

}  // namespace tenure::python
