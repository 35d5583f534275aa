#include "ptx/source_names.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace sim::ptx {
namespace {

std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(
      symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr,
      std::free);
  return text ? text.get() : symbol;
}

}  // namespace

std::string variable_name(const std::string& symbol) {
  const std::string name = demangled(symbol);
  return name.substr(name.rfind(':') + 1);
}

std::string kernel_name(const std::string& symbol) {
  constexpr std::string_view kResult = "void ";  // Only a template's name has it.
  std::string name = demangled(symbol);
  if (name.starts_with(kResult)) name.erase(0, kResult.size());
  if (!name.ends_with(')')) return name;
  int depth = 0;
  for (std::size_t end = name.size(); end-- > 0;) {
    depth += (name[end] == ')') - (name[end] == '(');
    if (depth == 0) return name.substr(0, end);
  }
  return name;
}

}  // namespace sim::ptx
