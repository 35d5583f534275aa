// What a Program needs of NVRTC, NVVM and the linker.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/source.hpp"

namespace tenure::detail {

struct Compiled {
  std::string code;
  std::string ptx;  // The PTX that a cubin was made from.
  std::string log;
  ObjectCode::SymbolMapping symbols;
  std::optional<PchStatus> pch_status;
};

// A compiler serves one compilation, and its Source must outlive it. Make it and use it without the GIL.
class Compiler {
 public:
  Compiler() = default;
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  virtual ~Compiler() = default;

  virtual CompilerBackend backend() const = 0;
  virtual void* handle() = 0;
  virtual Compiled compile(CodeType target, const std::vector<std::string>& name_expressions) = 0;
};

// Returns a result that a C library gives in two calls: its size, and then its bytes.
template <class GetSize, class Get>
std::string fetch(GetSize get_size, Get get) {
  std::size_t size = 0;
  get_size(&size);
  std::string bytes(size, '\0');
  if (size != 0) get(bytes.data());
  return bytes;
}

}  // namespace tenure::detail
