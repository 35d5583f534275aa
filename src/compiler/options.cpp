#include "compiler/options.hpp"

#include "base/text.hpp"
#include "compiler/source.hpp"
#include "tenure/device.hpp"

namespace tenure::detail {

void add_flags(Flags& flags, const char* flag, bool value) {
  if (value) flags.emplace_back(flag);
}

void add_flags(Flags& flags, const char* flag, std::optional<bool> value) {
  if (value) flags.push_back(cat(flag, *value ? "true" : "false"));
}

void add_flags(Flags& flags, const char* flag, std::optional<int> value) {
  if (value) flags.push_back(cat(flag, *value));
}

void add_flags(Flags& flags, const char* flag, const std::string& value) {
  refuse_nul(value, cat("the value of ", flag));
  if (!value.empty()) flags.push_back(flag + value);
}

std::string resolve_arch(const std::string& arch) { return arch.empty() ? "sm_" + Device().arch() : arch; }

std::vector<const char*> c_strings(const Flags& flags) {
  std::vector<const char*> pointers;
  pointers.reserve(flags.size());
  for (const std::string& flag : flags) pointers.push_back(flag.c_str());
  return pointers;
}

}  // namespace tenure::detail
