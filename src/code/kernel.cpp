#include "code/kernel.hpp"

#include <mutex>
#include <utility>

#include "base/launch_blocking.hpp"
#include "base/text.hpp"
#include "code/arguments.hpp"
#include "code/object_code.hpp"
#include "code/pending_kernels.hpp"
#include "driver/context_state.hpp"
#include "driver/library.hpp"
#include "lifetime/held_work.hpp"
#include "stream/batch.hpp"
#include "stream/synchronize.hpp"
#include "tenure/device.hpp"

namespace tenure {

using namespace detail;

namespace {

std::vector<KernelImpl::Parameter> parameters_of(CUkernel kernel, const RecordedParameters& kinds) {
  // The driver loads the code into the current context in order to answer, so there has to be one.
  const DriverScope scope(&ContextState::any());
  std::vector<KernelImpl::Parameter> parameters;
  for (std::size_t index = 0; kinds.empty() || index < kinds.size(); ++index) {
    std::size_t offset = 0;
    std::size_t size = 0;
    const CUresult code = cu::KernelGetParamInfo.attempt(kernel, index, &offset, &size);
    if (code == CUDA_ERROR_INVALID_VALUE && kinds.empty()) break;  // The driver's only way to give the count.
    cu::KernelGetParamInfo.check(code);
    parameters.push_back({static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(size),
                          kinds.empty() ? ParameterKind::unknown : kinds[index].kind});
  }
  return parameters;
}

using Parameters = std::vector<KernelImpl::Parameter>;

std::vector<ParameterType> mangled_types_of(CUkernel kernel) {
  const char* symbol = "";
  cu::KernelGetName(&symbol, kernel);
  return types_in_symbol(symbol).value_or(std::vector<ParameterType>());
}

// A user may call a pointer an integer, a struct by the type of its one field, and an integer by the narrow
// float whose bits it carries.
bool can_be(const KernelImpl::Parameter& parameter, const ParameterType& type) {
  if (type.size() != 0 && type.size() != parameter.size) return false;
  if (type.kind == ParameterKind::unknown) return true;
  switch (parameter.kind) {
    case ParameterKind::floating:
      return type.kind == ParameterKind::floating &&
             (parameter.element.bits == 0 || parameter.element == type.element);
    case ParameterKind::integer:
    case ParameterKind::pointer:
      return type.kind == ParameterKind::integer || type.kind == ParameterKind::pointer ||
             (type.kind == ParameterKind::floating && parameter.size < sizeof(float));
    default: return true;
  }
}

void set_type(KernelImpl::Parameter& parameter, const ParameterType& type) {
  if (type.kind == ParameterKind::unknown) return;
  parameter.kind = type.kind;
  parameter.is_writable = type.is_writable;
  parameter.element = type.element;
}

// A user's own type may have the name of one of CUDA's, so a type that does not fit is ignored.
Parameters with_mangled_types(Parameters parameters, const std::vector<ParameterType>& types) {
  for (std::size_t index = 0; index < types.size() && types.size() == parameters.size(); ++index) {
    if (can_be(parameters[index], types[index])) set_type(parameters[index], types[index]);
  }
  return parameters;
}

Parameters with_used_types(Parameters parameters, const RecordedParameters& recorded) {
  for (std::size_t index = 0; index < recorded.size(); ++index) {
    KernelImpl::Parameter& parameter = parameters[index];
    const DataType type = recorded[index].used_as;
    if (parameter.kind != ParameterKind::aggregate || parameter.element.bits != 0 ||
        type.bits != 8 * parameter.size)
      continue;
    parameter.kind = ParameterKind::floating;
    parameter.element = type;
  }
  return parameters;
}

// Other pairs may be meant, as where a kernel loads halves through a `uint4*`.
bool points_to_another_float(const KernelImpl::Parameter& parameter, const ParameterType& type) {
  const auto is_float = [](DataType element) {
    return element.bits != 0 && element.lanes == 1 && kind_of(element) == ParameterKind::floating;
  };
  return parameter.kind == ParameterKind::pointer && type.kind == ParameterKind::pointer &&
         is_float(parameter.element) && is_float(type.element) && parameter.element != type.element;
}

Parameters with_declared_types(const KernelImpl& kernel, const std::vector<ParameterType>& types) {
  Parameters parameters = kernel.parameters;
  if (types.size() != parameters.size()) {
    throw std::invalid_argument(cat("the signature has ", types.size(),
                                    types.size() == 1 ? " parameter" : " parameters", ", but kernel '",
                                    kernel.name(), "' has ", parameters.size()));
  }
  for (std::size_t index = 0; index < types.size(); ++index) {
    if (!can_be(parameters[index], types[index])) {
      throw std::invalid_argument(cat(describe_parameter(kernel, index), ", but the signature declares '",
                                      types[index].text, "', of ", types[index].size(), " bytes"));
    }
    if (!kernel.is_declared && points_to_another_float(parameters[index], types[index])) {
      throw std::invalid_argument(
          cat(describe_parameter(kernel, index), ", but the signature declares '", types[index].text, "'"));
    }
    set_type(parameters[index], types[index]);
  }
  return parameters;
}

Kernel wrap(CUkernel handle, ObjectCodeImpl* code) {
  if (handle == nullptr) throw std::invalid_argument("the kernel's handle is null");
  Library* library = code != nullptr ? &code->library() : nullptr;
  if (library == nullptr) always_sync_in_driver();  // Its code may print.
  const DriverScope scope;
  const char* name = "";
  cu::KernelGetName(&name, handle);
  const auto kinds = code != nullptr ? code->parameter_kinds(name) : RecordedParameters();
  return to_handle<Kernel>(make<KernelImpl>(handle, name, library, kinds));
}

int device_or_current(int device) { return device >= 0 ? device : ContextState::default_device(); }

}  // namespace

constinit std::atomic<std::uint64_t> KernelImpl::launches_{0};
constinit std::atomic<std::uint64_t> KernelImpl::attribute_changes_{0};

KernelImpl::KernelImpl(CUkernel handle, std::string name, Library* library, const RecordedParameters& kinds)
    : Resource(nullptr, Release::plain),
      handle(handle),
      types(mangled_types_of(handle)),
      parameters(with_used_types(with_mangled_types(parameters_of(handle, kinds), types), kinds)),
      parameter_bytes(parameters.empty() ? 0 : parameters.back().offset + parameters.back().size),
      has_own_code(library != nullptr),
      is_blocking(is_launch_blocking()),
      name_(std::move(name)) {
  if (library != nullptr) keep(*library);
  name_kernels_in_faults();
}

KernelImpl::KernelImpl(KernelImpl& original, std::vector<ParameterType> declared)
    : Resource(nullptr, Release::plain),
      handle(original.handle),
      types(std::move(declared)),
      parameters(with_declared_types(original, types)),
      parameter_bytes(original.parameter_bytes),
      has_own_code(original.has_own_code),
      is_declared(true),
      is_blocking(original.is_blocking),
      name_(original.name_) {
  for (Resource* library : original.kept()) keep(*library);
}

[[gnu::noinline]] CUfunction KernelImpl::look_up_function(ContextState& context) {
  if (!looked_up_.load() && !looked_up_.exchange(true)) {
    const auto open = acquire_record(*this);  // No stamp keeps the kernel yet.
    const DriverScope scope(&context);
    try {
      cu::KernelGetFunction(&function_, handle);
    } catch (const CudaError& error) {
      throw CudaError(error.code(), error.call(), cat("cannot launch kernel '", name_, "': ", error.what()));
    }
    first_context_.store(&context);
  }
  return reinterpret_cast<CUfunction>(handle);
}

int KernelImpl::attribute(CUfunction_attribute attribute, int device) {
  std::unique_lock lock(attributes_mutex_);
  const std::uint64_t changes = attribute_changes_.load();
  if (std::exchange(attributes_as_of_, changes) != changes) attributes_.clear();
  if (const auto known = attributes_.find({device, attribute}); known != attributes_.end())
    return known->second;
  lock.unlock();
  int value = 0;
  {
    const DriverScope scope(&ContextState::on_device(device));
    cu::KernelGetAttribute(&value, attribute, handle, device);
  }
  lock.lock();
  if (attributes_as_of_ == changes) attributes_.try_emplace({device, attribute}, value);
  return value;
}

void KernelImpl::set_attribute(CUfunction_attribute attribute, int device, int value) const {
  issue_all_held_work();  // Those launches were checked against the old value.
  {
    const DriverScope scope(&ContextState::on_device(device));
    cu::KernelSetAttribute(attribute, value, handle, device);
  }
  note_code_changed();
  ++attribute_changes_;
}

Kernel Kernel::from_handle(CUkernel handle) { return wrap(handle, nullptr); }
Kernel Kernel::from_handle(CUkernel handle, const ObjectCode& code) {
  return wrap(handle, acquire<ObjectCodeImpl>(code).get());
}

Kernel Kernel::with_signature(std::string_view signature) const {
  return to_handle<Kernel>(make<KernelImpl>(*acquire<KernelImpl>(*this), parse_signature(signature)));
}

CUkernel Kernel::handle() const { return acquire<KernelImpl>(*this)->handle; }
std::string Kernel::name() const { return peek<KernelImpl>(*this).name(); }
std::size_t Kernel::num_arguments() const { return acquire<KernelImpl>(*this)->parameters.size(); }

std::vector<ParamInfo> Kernel::arguments_info() const {
  const auto kernel = acquire<KernelImpl>(*this);
  std::vector<ParamInfo> infos;
  infos.reserve(kernel->parameters.size());
  // An over-aligned struct has another offset on each architecture, so the current device is asked.
  const RecordedParameters kinds(kernel->parameters.size());
  for (const auto& parameter : parameters_of(kernel->handle, kinds))
    infos.push_back({parameter.offset, parameter.size});
  return infos;
}

KernelAttributes Kernel::attributes() const {
  return to_handle<KernelAttributes>(
      make<Child<KernelImpl>>("KernelAttributes", *acquire<KernelImpl>(*this)));
}

KernelOccupancy Kernel::occupancy() const {
  return to_handle<KernelOccupancy>(make<Child<KernelImpl>>("KernelOccupancy", *acquire<KernelImpl>(*this)));
}

bool Kernel::operator==(const Kernel& other) const {
  return peek<KernelImpl>(*this).handle == peek<KernelImpl>(other).handle;
}

KernelAttributes KernelAttributes::operator[](const Device& device) const {
  KernelAttributes chosen = *this;
  chosen.device_ = device.device_id();
  return chosen;
}

#define TENURE_ATTRIBUTE(type, name, which)                                                                  \
  type KernelAttributes::name() const {                                                                      \
    const auto self = acquire<Child<KernelImpl>>(*this);                                                     \
    return static_cast<type>(self->parent.attribute(CU_FUNC_ATTRIBUTE_##which, device_or_current(device_))); \
  }
#include "tenure/kernel_attributes.def"
#undef TENURE_ATTRIBUTE

bool KernelAttributes::device_node_update_supported() const {
  // Headers before CUDA 13.3 have no name for it.
  constexpr auto kAttribute = static_cast<CUfunction_attribute>(16);
  constexpr int kNeeded = 13030;
  const auto self = acquire<Child<KernelImpl>>(*this);
  if (const int version = DriverLibrary::get().version(); version < kNeeded) {
    throw_cuda_error(CUDA_ERROR_NOT_SUPPORTED, cu::KernelGetAttribute.name(),
                     cat("device_node_update_supported needs a driver for CUDA ", cuda_version(kNeeded),
                         " or later, and this one is for CUDA ", cuda_version(version)));
  }
  return self->parent.attribute(kAttribute, device_or_current(device_)) != 0;
}

void KernelAttributes::set_max_dynamic_shared_size_bytes(int bytes) const {
  acquire<Child<KernelImpl>>(*this)->parent.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                          device_or_current(device_), bytes);
}

void KernelAttributes::set_preferred_shared_memory_carveout(int percent) const {
  if (percent < -1 || percent > 100) {
    throw std::invalid_argument(
        cat("preferred_shared_memory_carveout must be a percentage from 0 to 100, or -1, got ", percent));
  }
  acquire<Child<KernelImpl>>(*this)->parent.set_attribute(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                                          device_or_current(device_), percent);
}

void KernelAttributes::set_non_portable_cluster_size_allowed(bool allowed) const {
  acquire<Child<KernelImpl>>(*this)->parent.set_attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                                                          device_or_current(device_), allowed ? 1 : 0);
}

}  // namespace tenure
