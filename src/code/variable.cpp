// Buffers over the variables of loaded code.
#include "base/text.hpp"
#include "code/object_code.hpp"
#include "driver/context_state.hpp"
#include "memory/buffer.hpp"

namespace tenure {

using namespace detail;

namespace {

// The memory belongs to the library, so work that stamps this buffer keeps the library loaded.
class Variable final : public BufferImpl {
 public:
  Variable(Library& library, std::string name, CUdeviceptr address, std::size_t size)
      : BufferImpl(nullptr, Release::plain, address, size), name_(std::move(name)) {
    keep(library);
  }
  std::string name() const override { return name_; }

 private:
  const std::string name_;
};

// The name expression of a variable is its address, such as "&physics::gravity".
std::string symbol_of(const ObjectCode::SymbolMapping& symbols, std::string_view name) {
  auto mapped = symbols.find(name);
  if (mapped == symbols.end()) mapped = symbols.find(cat("&", name));
  return std::string(mapped != symbols.end() ? mapped->second : name);
}

}  // namespace

Buffer ObjectCode::get_global(std::string_view name) const {
  const auto self = acquire<ObjectCodeImpl>(*this);
  const std::string symbol = symbol_of(self->options().symbol_mapping, name);
  Library& library = self->library();
  CUdeviceptr address = 0;
  std::size_t size = 0;
  try {
    const DriverScope scope(&ContextState::on_device(ContextState::default_device()));
    CUresult code = CUDA_ERROR_NOT_FOUND;
    if (symbol.find('\0') == std::string::npos) {
      code = cu::LibraryGetManaged.attempt(&address, &size, library.handle, symbol.c_str());
      if (code != CUDA_SUCCESS)
        code = cu::LibraryGetGlobal.attempt(&address, &size, library.handle, symbol.c_str());
    }
    if (code == CUDA_ERROR_NOT_FOUND) {
      throw_cuda_error(
          code, cu::LibraryGetGlobal.name(),
          cat("the code has no variable '", name, "'. If it is static or in a namespace, list '&", name,
              "' in name_expressions when compiling"));
    }
    cu::LibraryGetGlobal.check(code);
  } catch (const CudaError& error) {
    throw library.explain(error);
  }
  return to_handle<Buffer>(make<Variable>(library, std::string(name), address, size));
}

}  // namespace tenure
