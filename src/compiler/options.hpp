// One table for each struct of options says how its fields are named and what flags they become.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tenure/linker.hpp"
#include "tenure/program_options.hpp"

namespace tenure::detail {

using Flags = std::vector<std::string>;

template <class Options>
struct Field {
  const char* name;
  std::variant<bool Options::*, std::optional<bool> Options::*, std::optional<int> Options::*,
               std::string Options::*, std::vector<std::string> Options::*, std::vector<int> Options::*>
      member;
  // A true bool becomes this flag. Any other value is appended to the flag, once for each item of a list. The
  // flag is null for a field that needs special handling.
  const char* flag;
};

// Returns every field but extra_sources.
std::span<const Field<ProgramOptions>> program_fields();
std::span<const Field<LinkerOptions>> linker_fields();

void add_flags(Flags& flags, const char* flag, bool value);
void add_flags(Flags& flags, const char* flag, std::optional<bool> value);
void add_flags(Flags& flags, const char* flag, std::optional<int> value);
void add_flags(Flags& flags, const char* flag, const std::string& value);
template <class Item>
void add_flags(Flags& flags, const char* flag, const std::vector<Item>& values) {
  for (const Item& value : values) {
    if constexpr (std::is_same_v<Item, int>) {
      add_flags(flags, flag, std::optional(value));
    } else {
      add_flags(flags, flag, value);
    }
  }
}

template <class Options>
void add_flags(Flags& flags, const Field<Options>& field, const Options& options) {
  if (field.flag != nullptr)
    std::visit([&](auto member) { add_flags(flags, field.flag, options.*member); }, field.member);
}

// Throws std::invalid_argument if an option asks for more threads than the limit.
void check_thread_counts(const ProgramOptions& options);
void check_thread_counts(const LinkerOptions& options);

// Returns `arch`, or the current device's architecture if `arch` is empty.
std::string resolve_arch(const std::string& arch);
// Returns pointers for a C function. They are valid as long as `flags` is.
std::vector<const char*> c_strings(const Flags& flags);

}  // namespace tenure::detail
