#include "driver/code/library.hpp"

#include <cstdio>
#include <set>
#include <utility>

#include "driver/code/image.hpp"
#include "driver/graph/capture.hpp"
#include "driver/queue/context.hpp"

namespace sim {
namespace {

using Libraries = std::set<Library*>;

struct Module : Object {
  using Handle = CUmodule;
  static constexpr Kind kind = Kind::module;
  std::shared_ptr<Library> library;
  const Context* context = nullptr;
};

std::shared_ptr<Entry> make_entry(Library& library, std::size_t index, Device* device) {
  auto entry = std::make_shared<Entry>();
  entry->library = library.shared_from_this();
  entry->index = index;
  entry->device = device;
  return entry;
}

CUmodule module_handle(Library& library, const Context& context) {
  Library::Instance& instance = library.instance(context);
  if (!instance.module) {
    const auto module = std::make_shared<Module>();
    module->library = library.shared_from_this();
    module->context = instance.context;
    instance.module = publish(module);
  }
  return instance.module;
}

struct JitOptions {
  const CUjit_option* names = nullptr;
  void** values = nullptr;
  unsigned count = 0;

  void** find(CUjit_option name) const {
    for (unsigned i = 0; names && values && i < count; ++i) {
      if (names[i] == name) return &values[i];
    }
    return nullptr;
  }

  void log(CUjit_option buffer_name, CUjit_option size_name, const std::string& message) const {
    void** buffer = find(buffer_name);
    void** size = find(size_name);
    const std::size_t room = buffer && *buffer && size ? static_cast<unsigned>(address_of(*size)) : 0;
    if (room == 0) return;
    std::snprintf(static_cast<char*>(*buffer), room, "%s", message.c_str());
    *size = reinterpret_cast<void*>(std::min(message.size(), room - 1));
  }
};

std::shared_ptr<Library> load_library(const void* image, const JitOptions& options) {
  options.log(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
  try {
    auto library = std::make_shared<Library>(load_image(image));
    options.log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, "");
    return library;
  } catch (const Error& error) {
    options.log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, error.detail);
    throw;
  }
}

void load_module(CUmodule& result, const void* image, const JitOptions& options = {}) {
  working_context();
  const auto library = load_library(image, options);
  result = module_handle(*library, *working_context());
}

void unload(const std::shared_ptr<Library>& library) {
  forbid_unless_relaxed();
  for (int ordinal = 0; ordinal < settings().devices; ++ordinal) {
    if (!library->instances[ordinal].context) continue;
    stall_and_observe(device_at(ordinal));
  }
  if (library->handle) return close_handle(library->handle);
  library->close();
}

std::size_t kernel_named(const Library& library, const char* name) {
  const auto found = library.kernel_indices.find(&arg(name));
  if (found != library.kernel_indices.end()) return found->second;
  fail(CUDA_ERROR_NOT_FOUND, text("the code has no kernel named ", name));
}

std::size_t variable_named(const Library& library, const char* name) {
  const auto variables = library.code->variables();
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (variables[i].name == &arg(name)) return i;
  }
  fail(CUDA_ERROR_NOT_FOUND, text("the code has no variable named ", &arg(name)));
}

void find_variable(CUdeviceptr* address, std::size_t* size, Library& library, const Context& context,
                   const char* name, bool managed_only) {
  const std::size_t index = variable_named(library, name);
  const ptx::Variable& variable = library.code->variables()[index];
  require(variable.managed || !managed_only, "the variable is not managed", CUDA_ERROR_NOT_FOUND);
  put_if_asked(address, (*library.instance(context).addresses)[index]);
  put_if_asked(size, variable.size);
}

}  // namespace

Library::Library(std::shared_ptr<const ptx::Module> code)
    : code(std::move(code)),
      kernels(this->code->kernels().size()),
      instances(settings().devices, {.kernels = std::vector<KernelState>(kernels.size())}) {
  for (const ptx::KernelInfo& kernel : this->code->kernels())
    kernel_indices.emplace(kernel.name, &kernel - this->code->kernels().data());
  immortal<Libraries>().insert(this);
}

Library::~Library() { immortal<Libraries>().erase(this); }

void Library::close() {
  unloaded = true;
  for (CUkernel& kernel : kernels) close_handle(number_of(std::exchange(kernel, nullptr)));
  for (Instance& instance : instances) drop(instance);
}

Library::Instance& Library::instance(const Context& context) {
  Instance& instance = instances[context.device.ordinal];
  // This wait is an accident of lazy loading, so the checker takes no order from it.
  if (!instance.context) stall(context.device);
  if (instance.context) return instance;
  require(!unloaded, "the code has been unloaded", CUDA_ERROR_INVALID_HANDLE);
  const auto variables = code->variables();
  while (instance.variables.size() < variables.size()) {
    const ptx::Variable& variable = variables[instance.variables.size()];
    const auto origin = variable.managed ? Allocation::Origin::managed : Allocation::Origin::variable;
    instance.variables.push_back(allocate(context, origin, variable.size, variable.alignment));
  }
  std::vector<std::uint64_t> addresses(variables.size());
  for (std::size_t i = 0; i < variables.size(); ++i) addresses[i] = instance.variables[i]->begin;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    code->initialize(i, {instance.variables[i]->host, variables[i].size}, addresses);
  }
  instance.addresses = std::make_shared<const std::vector<std::uint64_t>>(std::move(addresses));
  instance.context = &context.root();
  return instance;
}

void Library::drop(Instance& instance) {
  for (const auto& variable : std::exchange(instance.variables, {})) free_allocation(variable, nullptr);
  for (KernelState& kernel : instance.kernels)
    close_handle(number_of(std::exchange(kernel.function, nullptr)));
  close_handle(number_of(std::exchange(instance.module, nullptr)));
  instance.context = nullptr;
  instance.addresses.reset();
}

std::shared_ptr<Entry> entry_of(const void* handle) {
  const Kind kind = is_kind(Kind::function, number_of(handle)) ? Kind::function : Kind::kernel;
  return std::static_pointer_cast<Entry>(object_of(kind, number_of(handle)));
}

CUkernel kernel_handle(Library& library, std::size_t index) {
  CUkernel& kernel = library.kernels[index];
  if (!kernel) kernel = handle_as<CUkernel>(open_handle(Kind::kernel, make_entry(library, index, nullptr)));
  return kernel;
}

CUfunction function_handle(Library& library, std::size_t index, const Context& context) {
  CUfunction& function = library.instance(context).kernels[index].function;
  if (!function) {
    function =
        handle_as<CUfunction>(open_handle(Kind::function, make_entry(library, index, &context.device)));
  }
  return function;
}

void unload_code_of(const Context& context) {
  std::vector<std::shared_ptr<Library>> affected;
  for (Library* library : immortal<Libraries>()) {
    if (library->instances[context.device.ordinal].context == &context)
      affected.push_back(library->shared_from_this());
  }
  for (const auto& library : affected) {
    library->drop(library->instances[context.device.ordinal]);
    if (!library->handle) library->close();
  }
}

}  // namespace sim

using namespace sim;

CUresult cuLibraryLoadData(CUlibrary* handle, const void* image, CUjit_option* names, void** values,
                           unsigned count, CUlibraryOption*, void**, unsigned) {
  return api([&] {
    auto& result = arg(handle);
    result = publish(load_library(image, {names, values, count}));
  });
}

CUresult cuLibraryLoadFromFile(CUlibrary* handle, const char* path, CUjit_option* names, void** values,
                               unsigned count, CUlibraryOption*, void**, unsigned) {
  return api([&] {
    auto& result = arg(handle);
    result = publish(load_library(read_image(path).c_str(), {names, values, count}));
  });
}

CUresult cuLibraryUnload(CUlibrary handle) {
  return api([&] { unload(lookup<Library>(handle)); });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary handle, const char* name) {
  return api([&] {
    const auto library = lookup<Library>(handle);
    arg(kernel) = kernel_handle(*library, kernel_named(*library, name));
  });
}

CUresult cuLibraryGetKernelCount(unsigned* count, CUlibrary handle) {
  return api([&] { arg(count) = lookup<Library>(handle)->kernels.size(); });
}

CUresult cuLibraryEnumerateKernels(CUkernel* kernels, unsigned count, CUlibrary handle) {
  return api([&] {
    const auto library = lookup<Library>(handle);
    for (std::size_t i = 0; i < count && i < library->kernels.size(); ++i)
      (&arg(kernels))[i] = kernel_handle(*library, i);
  });
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary handle) {
  return api([&] { arg(module) = module_handle(*lookup<Library>(handle), *working_context()); });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary handle, const char* name) {
  return api(
      [&] { find_variable(address, size, *lookup<Library>(handle), *working_context(), name, false); });
}

CUresult cuLibraryGetManaged(CUdeviceptr* address, size_t* size, CUlibrary handle, const char* name) {
  return api([&] { find_variable(address, size, *lookup<Library>(handle), *working_context(), name, true); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* names,
                            void** values) {
  return api([&] { load_module(arg(module), image, {names, values, count}); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return api([&] { load_module(arg(module), image); });
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  return api([&] { load_module(arg(module), read_image(path).c_str()); });
}

CUresult cuModuleUnload(CUmodule handle) {
  return api([&] {
    const auto library = lookup<Module>(handle)->library;
    require(!library->handle, "the module belongs to a library", CUDA_ERROR_NOT_PERMITTED);
    unload(library);
  });
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  return api([&] { arg(mode) = CU_MODULE_LAZY_LOADING; });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return api([&] {
    const auto module = lookup<Module>(handle);
    const std::size_t index = kernel_named(*module->library, name);
    arg(function) = function_handle(*module->library, index, *module->context);
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule handle, const char* name) {
  return api([&] {
    const auto module = lookup<Module>(handle);
    find_variable(address, size, *module->library, *module->context, name, false);
  });
}

CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  return api([&] { arg(module) = module_handle(*entry_of(function)->library, *working_context()); });
}
