#include "compiler/options.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "base/text.hpp"
#include "compiler/source.hpp"
#include "tenure/device.hpp"

namespace tenure::detail {
namespace {

// The compilers start as many threads as they are asked for, and hang or crash when the system refuses one.
constexpr int kMostThreads = 4096;

void check_thread_count(const char* option, long long count) {
  if (count <= kMostThreads) return;
  throw std::invalid_argument(cat(option, " asks for ", count, " threads, and the limit is ", kMostThreads,
                                  ". Give 0 for one thread on each processor"));
}

// The assembler takes the count after "=" or as the next option, and in any base that C has.
void check_ptxas_thread_count(const std::vector<std::string>& options) {
  constexpr std::string_view kFlag = "-split-compile";
  std::string line;
  for (const std::string& option : options) line += option + " ";
  for (std::size_t at = 0; (at = line.find(kFlag, at)) != std::string::npos;) {
    at += kFlag.size();
    const std::size_t value = std::min(line.find_first_not_of("=, ", at), line.size());
    check_thread_count("--split-compile in ptxas_options", std::strtoll(line.c_str() + value, nullptr, 0));
  }
}

}  // namespace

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

void check_thread_counts(const ProgramOptions& options) {
  check_thread_count("split_compile", options.split_compile.value_or(0));
  check_ptxas_thread_count(options.ptxas_options);
}

void check_thread_counts(const LinkerOptions& options) {
  check_thread_count("split_compile", options.split_compile.value_or(0));
  check_thread_count("split_compile_extended", options.split_compile_extended.value_or(0));
  check_ptxas_thread_count(options.ptxas_options);
}

std::string resolve_arch(const std::string& arch) { return arch.empty() ? "sm_" + Device().arch() : arch; }

std::vector<const char*> c_strings(const Flags& flags) {
  std::vector<const char*> pointers;
  pointers.reserve(flags.size());
  for (const std::string& flag : flags) pointers.push_back(flag.c_str());
  return pointers;
}

}  // namespace tenure::detail
