#include "code/object_code.hpp"

#include <system_error>

#include "base/file.hpp"
#include "base/text.hpp"
#include "code/image.hpp"
#include "code/kernel.hpp"
#include "driver/context_state.hpp"

namespace tenure {

using namespace detail;

namespace {

std::string list_names(const ObjectCode::SymbolMapping& symbols) {
  constexpr std::size_t kMostNames = 8;
  std::string text;
  std::size_t count = 0;
  for (const auto& [name, symbol] : symbols) {
    if (count == kMostNames) return cat(text, " and ", symbols.size() - count, " more");
    text += cat(count++ == 0 ? ". Its name expressions, which must be spelled the same here, are '" : ", '",
                name, "'");
  }
  return text;
}

}  // namespace

ObjectCodeImpl::ObjectCodeImpl(CodeType type, std::string code, ObjectCode::Options given,
                               std::string unreadable)
    : Resource(nullptr, Release::plain),
      type(type),
      code_(std::move(code)),
      unreadable_(std::move(unreadable)) {
  if (is_binary(code_)) {
    if (!given.ptx.empty()) code_ = with_ptx(without_ptx(code_), as_ascii(given.ptx));
    given.ptx = ptx_of_binary(code_);
  } else {
    given.ptx = type == CodeType::ptx ? as_ascii(code_) : "";
  }
  options_ = std::move(given);
}

std::string ObjectCodeImpl::describe() const {
  const std::string& label = options_.path.empty() ? options_.name : options_.path;
  return cat("the ", name_of(type), label.empty() ? "" : cat(" '", label, "'"));
}

const std::string& ObjectCodeImpl::code() const {
  if (!unreadable_.empty()) throw CudaError(CUDA_ERROR_FILE_NOT_FOUND, "fopen", unreadable_);
  return code_;
}

std::string ObjectCodeImpl::image() const {
  if (const std::string fault = truncation_of(code()); !fault.empty())
    throw CudaError(CUDA_ERROR_INVALID_IMAGE, cu::LibraryLoadData.name(), cat(describe(), " ", fault));
  if (is_binary(code_)) return std::string(without_ptx(code_));
  if (type == CodeType::ptx && has_cr_line_ends(ptx()))
    throw CudaError(CUDA_ERROR_INVALID_PTX, cu::LibraryLoadData.name(), cat(describe(), " ", kCrLineEnds));
  return type == CodeType::ptx ? ptx() : code_;
}

Library& ObjectCodeImpl::library() {
  Library* known = library_.load();
  if (known != nullptr) return *known;
  if (type != CodeType::ptx && type != CodeType::cubin && type != CodeType::fatbin) {
    throw Error(cat("only PTX, a cubin or a fatbin can be loaded; give ", describe(), " to a Linker first"));
  }
  const auto loaded = Library::load(name(), describe(), image(), ptx());
  if (!library_.compare_exchange_strong(known, loaded.get())) return *known;
  keep(*loaded);
  return *loaded;
}

ObjectCode::ObjectCode(CodeType type, std::string code, Options options) {
  Access::adopt(*this, make<ObjectCodeImpl>(type, std::move(code), std::move(options), ""));
}

ObjectCode ObjectCode::from_file(CodeType type, const std::string& path, Options options) {
  if (path.find('\0') != std::string::npos) throw std::invalid_argument("the path has a NUL character in it");
  if (path.empty()) throw std::invalid_argument("the path is empty");
  options.path = path;
  std::string code;
  std::string unreadable;
  try {
    const GilRelease gil_release;
    code = read_file(path);
  } catch (const std::system_error& error) {
    unreadable = error.what();
  }
  return to_handle<ObjectCode>(
      make<ObjectCodeImpl>(type, std::move(code), std::move(options), std::move(unreadable)));
}

Kernel ObjectCode::get_kernel(std::string_view name) const {
  const auto self = acquire<ObjectCodeImpl>(*this);
  const SymbolMapping& symbols = self->options().symbol_mapping;
  const auto mapped = symbols.find(name);
  const std::string symbol(mapped != symbols.end() ? mapped->second : name);
  Library& library = self->library();
  const DriverScope scope;
  try {
    CUkernel kernel = nullptr;
    const CUresult code = symbol.find('\0') != std::string::npos
                              ? CUDA_ERROR_NOT_FOUND
                              : cu::LibraryGetKernel.attempt(&kernel, library.handle, symbol.c_str());
    if (code == CUDA_ERROR_NOT_FOUND) {
      throw_cuda_error(code, cu::LibraryGetKernel.name(),
                       cat("the code has no kernel '", name,
                           "'. Declare it extern \"C\", or list it in name_expressions when compiling",
                           list_names(symbols)));
    }
    cu::LibraryGetKernel.check(code);
    return to_handle<Kernel>(
        make<KernelImpl>(kernel, std::string(name), &library, self->parameter_kinds(symbol)));
  } catch (const CudaError& error) {
    throw library.explain(error);  // The driver may have put off its look at the code until now.
  }
}

CUlibrary ObjectCode::handle() const { return acquire<ObjectCodeImpl>(*this)->library().handle; }

CUmodule ObjectCode::get_module() const {
  const auto self = acquire<ObjectCodeImpl>(*this);
  CUlibrary library = self->library().handle;
  const DriverScope scope(&ContextState::require_current());
  CUmodule module = nullptr;
  cu::LibraryGetModule(&module, library);
  return module;
}

CodeType ObjectCode::code_type() const { return peek<ObjectCodeImpl>(*this).type; }
const std::string& ObjectCode::code() const { return peek<ObjectCodeImpl>(*this).code(); }
const std::string& ObjectCode::name() const { return peek<ObjectCodeImpl>(*this).options().name; }
const std::string& ObjectCode::path() const { return peek<ObjectCodeImpl>(*this).options().path; }
const std::string& ObjectCode::ptx() const { return peek<ObjectCodeImpl>(*this).ptx(); }

const ObjectCode::SymbolMapping& ObjectCode::symbol_mapping() const {
  return peek<ObjectCodeImpl>(*this).options().symbol_mapping;
}

bool ObjectCode::operator==(const ObjectCode& other) const {
  return Access::record(*this) == Access::record(other);
}

}  // namespace tenure
