#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "tenure/cuda_types.hpp"
#include "tenure/handle.hpp"
#include "tenure/kernel.hpp"

namespace tenure {

class Buffer;

enum class CodeType { ptx, cubin, ltoir, fatbin, object, library };

// Compiled code. It is loaded when a kernel or its handle is first asked for.
class ObjectCode : public Handle {
 public:
  // From the name that a user wrote, such as a template's instance, to the symbol.
  using SymbolMapping = std::map<std::string, std::string, std::less<>>;

  struct Options {
    std::string name;
    SymbolMapping symbol_mapping;
    // The PTX that the code was made from. It tells the kinds of the parameters, and it is what the simulator
    // runs. It is appended to a cubin or a fatbin, so it goes wherever code() goes.
    std::string ptx;
    // The file that the code came from.
    std::string path;
  };

  ObjectCode() = default;
  ObjectCode(CodeType type, std::string code, Options options = {});
  // Reads the file now. If that fails, whatever needs the code throws a CudaError that says why.
  static ObjectCode from_file(CodeType type, const std::string& path, Options options = {});

  Kernel get_kernel(std::string_view name) const;
  // See Kernel::with_signature().
  Kernel get_kernel(std::string_view name, std::string_view signature) const {
    return get_kernel(name).with_signature(signature);
  }
  // The bytes of a __device__, __constant__ or __managed__ variable. The first two have a copy on each
  // device, and this is the current device's. The buffer keeps the code loaded.
  Buffer get_global(std::string_view name) const;
  CUlibrary handle() const;
  // The code as a module of the current context.
  CUmodule get_module() const;

  CodeType code_type() const;
  // These five last as long as this handle.
  const std::string& code() const;
  const std::string& name() const;
  const SymbolMapping& symbol_mapping() const;
  const std::string& path() const;
  // Empty where it is not known.
  const std::string& ptx() const;

  bool operator==(const ObjectCode& other) const;
};

}  // namespace tenure
