#include "platform/demangle.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

namespace tenure::detail {

std::string demangle(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : "";
}

}  // namespace tenure::detail
