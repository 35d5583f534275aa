#include "driver/code/launch.hpp"

#include <cstdio>
#include <cstring>

#include "driver/graph/capture.hpp"
#include "driver/memory/heap.hpp"
#include "driver/memory/races.hpp"
#include "driver/queue/context.hpp"
#include "driver/queue/event.hpp"

namespace sim {
namespace {

using ptx::volume;

// Used without the lock.
class KernelMachine : public ptx::Machine {
 public:
  KernelMachine(Execution& execution, const Context& context, const ptx::Module& code, Accessor accessor)
      : execution_(execution), context_(context), code_(code), accessor_(accessor) {}

  std::optional<ptx::Region> resolve(std::uint64_t address, std::size_t size, bool write) override {
    const std::lock_guard lock(driver_lock());
    const bool first = !execution_.device.fault;
    auto region = reach(execution_, accessor(), address, size, write);
    reported = reported || (!region && first);
    return region;
  }

  std::uint64_t allocate(std::size_t size) override {
    const std::lock_guard lock(driver_lock());
    return heap_allocate(context_, size);
  }

  bool free(std::uint64_t address) override {
    const std::lock_guard lock(driver_lock());
    return heap_free(execution_, accessor(), address);
  }

  void print(std::string_view output) override {
    std::fwrite(output.data(), 1, output.size(), stdout);
    std::fflush(stdout);
  }

  bool set_conditional(std::uint64_t handle, std::uint32_t value) override {
    const std::lock_guard lock(driver_lock());
    if (!execution_.conditions || !execution_.conditions->contains(handle)) return false;
    (*execution_.conditions)[handle] = value;
    return true;
  }

  bool cancelled() override { return execution_.device.halted.load(); }

  bool reported = false;

 private:
  Accessor accessor() const {
    const std::string source = code_.source_line(line);
    return {source.empty() ? accessor_.name : intern(text(accessor_.name, " (", source, ")")),
            accessor_.device};
  }

  Execution& execution_;
  const Context& context_;
  const ptx::Module& code_;
  Accessor accessor_;
};

CUresult code_of(ptx::Fault::Kind kind) {
  using enum ptx::Fault::Kind;
  switch (kind) {
    case illegal_address: return CUDA_ERROR_ILLEGAL_ADDRESS;
    case misaligned_address: return CUDA_ERROR_MISALIGNED_ADDRESS;
    case illegal_instruction: return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case assertion: return CUDA_ERROR_ASSERT;
    case deadlock: return CUDA_ERROR_LAUNCH_TIMEOUT;
    default: return CUDA_ERROR_LAUNCH_FAILED;
  }
}

std::string text_of(const ptx::Dim3& size) { return text("(", size[0], ", ", size[1], ", ", size[2], ")"); }

CUlaunchAttributeValue value_of(const LaunchAttributes& attributes, CUlaunchAttributeID name) {
  const auto found = attributes.find(name);
  return found == attributes.end() ? CUlaunchAttributeValue{} : found->second;
}

void launch(const CUlaunchConfig& config, CUfunction function, void** arguments, void** extra) {
  const auto stream = working_stream(config.hStream);
  const bool captured = captures(*stream);
  const InvalidateOnError guard(*stream);
  const auto task = std::make_shared<KernelTask>(
      CUDA_KERNEL_NODE_PARAMS_v3{function, config.gridDimX, config.gridDimY, config.gridDimZ,
                                 config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes,
                                 arguments, extra},
      attributes_of(config), *stream->context);
  // A kernel's blocks all end before its successor starts, which programmatic launches allow.
  std::vector<std::shared_ptr<Event>> events;
  for (CUevent event :
       {value_of(task->attributes, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT).programmaticEvent.event,
        value_of(task->attributes, CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
            .launchCompletionEvent.event}) {
    if (event) events.push_back(lookup<Event>(event));
  }
  if (captured && value_of(task->attributes, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
                      .programmaticStreamSerializationAllowed) {
    make_frontier_programmatic(*stream);
  }
  submit(*stream, task);
  for (const auto& event : events) record_or_capture(event, *stream, 0);
}

}  // namespace

LaunchAttributes attributes_of(const CUlaunchConfig& config) {
  require(config.attrs || !config.numAttrs, "the attributes are null");
  LaunchAttributes attributes;
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    require(attribute.id <= CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING, "unknown launch attribute");
    attributes[attribute.id] = attribute.value;
  }
  return attributes;
}

int max_cluster_size(const Entry& entry, const Device& device) {
  return entry.attribute(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, device) ? 16 : 8;
}

ptx::Dim3 cluster_of(const Entry& entry, const Device& device, const LaunchAttributes& attributes) {
  const auto given = value_of(attributes, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim;
  const ptx::Dim3 asked{given.x, given.y, given.z};
  ptx::Dim3 required{};
  for (int axis = 0; axis < 3; ++axis) {
    required[axis] =
        entry.attribute(CUfunction_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis), device);
  }
  const ptx::Dim3 cluster = asked == ptx::Dim3{} ? required : asked;
  if (cluster == ptx::Dim3{}) return cluster;
  const std::uint64_t most = max_cluster_size(entry, device);
  if (volume(cluster) == 0 || volume(cluster) > most || (required[0] && cluster != required)) {
    fail(CUDA_ERROR_INVALID_CLUSTER_SIZE,
         text("kernel ", entry.info().name, " cannot have a cluster of ", text_of(cluster)));
  }
  return cluster;
}

KernelTask::KernelTask(const CUDA_KERNEL_NODE_PARAMS_v3& params, LaunchAttributes attributes,
                       const Context& context)
    : attributes(std::move(attributes)),
      params_(params),
      entry_(entry_of(params.func ? static_cast<const void*>(params.func) : params.kern)),
      device_(context.device.ordinal),
      name_(intern(text("kernel ", entry_->info().source_name))) {
  require(!entry_->device || entry_->device == &context.device, "the function is another device's",
          CUDA_ERROR_INVALID_HANDLE);
  if (const std::string& refusal = entry_->info().refusal; !refusal.empty())
    fail(CUDA_ERROR_NOT_SUPPORTED, text("the simulator cannot run ", name_, ": ", refusal));
  check_shape(context);
  copy_arguments();

  Library& library = *entry_->library;
  variables_ = library.instance(context).addresses;
  launch_.kernel = entry_->index;
  launch_.parameters = arguments_;
  launch_.variables = *variables_;
  params_.func = function_handle(library, entry_->index, context);
  params_.kern = library.handle ? kernel_handle(library, entry_->index) : nullptr;
  params_.ctx = handle_of(context);
}

void KernelTask::check_shape(const Context& context) {
  const ptx::Dim3 grid = launch_.grid = {params_.gridDimX, params_.gridDimY, params_.gridDimZ};
  const ptx::Dim3 block = launch_.block = {params_.blockDimX, params_.blockDimY, params_.blockDimZ};
  if (volume(grid) == 0 || grid[0] >> 31 || grid[1] >> 16 || grid[2] >> 16) {
    fail(CUDA_ERROR_INVALID_VALUE, text("no grid can be ", text_of(grid)));
  }
  const ptx::Dim3& required = entry_->info().required_block;
  const std::uint64_t most = entry_->max_threads();
  if (volume(block) == 0 || block[0] > most || block[1] > most || block[2] > 64 || volume(block) > most ||
      (required[0] && block != required)) {
    fail(CUDA_ERROR_INVALID_VALUE, text(name_, " cannot have a block of ", text_of(block)));
  }
  launch_.dynamic_shared_bytes = params_.sharedMemBytes;
  const int resident =
      resident_blocks(*entry_, context.device, static_cast<int>(volume(block)), params_.sharedMemBytes);
  require(resident > 0, "more dynamic shared memory was asked for than the kernel's attribute allows");
  launch_.cluster = cluster_of(*entry_, context.device, attributes);
  for (int axis = 0; axis < 3 && launch_.cluster[0]; ++axis) {
    require(grid[axis] % launch_.cluster[axis] == 0, "the cluster doesn't divide the grid",
            CUDA_ERROR_INVALID_CLUSTER_SIZE);
  }
  launch_.cooperative = value_of(attributes, CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative;
  if (launch_.cooperative && volume(grid) > std::uint64_t{context.multiprocessor_count} * resident) {
    fail(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  }
}

void KernelTask::copy_arguments() {
  const ptx::KernelInfo& info = entry_->info();
  arguments_.resize(info.parameter_bytes);
  require(!params_.kernelParams || !params_.extra, "the arguments were given in both ways");
  const void* packed = nullptr;
  const std::size_t* packed_size = nullptr;
  for (void** extra = params_.extra; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      packed = extra[1];
    } else {
      require(*extra == CU_LAUNCH_PARAM_BUFFER_SIZE, "unknown extra option");
      packed_size = static_cast<const std::size_t*>(extra[1]);
    }
  }
  if (packed_size && *packed_size > info.parameter_bytes) {
    fail(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
         text(name_, " takes only ", info.parameter_bytes, " bytes of arguments"));
  }
  for (std::size_t i = 0; i < info.parameters.size(); ++i) {
    const auto [offset, size] = info.parameters[i];
    const void* value = params_.kernelParams ? params_.kernelParams[i] : nullptr;
    if (packed && packed_size && offset + size <= *packed_size)
      value = static_cast<const char*>(packed) + offset;
    if (!value) fail(CUDA_ERROR_INVALID_VALUE, text("argument ", i, " of ", name_, " is missing"));
    argument_addresses_.push_back(std::memcpy(arguments_.data() + offset, value, size));
  }
  params_.kernelParams = argument_addresses_.data();
  params_.extra = nullptr;
}

void KernelTask::run(Execution& execution) const {
  const std::string& stream = execution.clock.own.timeline->name;
  const Library::Instance& instance = entry_->library->instances[device_];
  if (instance.addresses != variables_) {
    return report(execution.device, text("code unloaded while in use: ", name_, " on ", stream,
                                         " ran after its code was unloaded"));
  }
  KernelMachine machine(execution, *instance.context, *entry_->library->code, {name_, device_});
  std::optional<ptx::Fault> fault;
  {
    const Unlocked unlocked;
    std::optional<CheckedWork> work;
    if (settings().check_races)
      machine.checked_work = &work.emplace(execution, name_, entry_->library->code, launch_);
    fault = entry_->library->code->run(launch_, machine);
  }
  if (!fault || fault->kind == ptx::Fault::Kind::cancelled) return;
  if (machine.reported && execution.device.fault)
    execution.device.fault->detail += text("; ", fault->message);
  execution.device.raise(code_of(fault->kind), text(name_, " on ", stream, ": ", fault->message));
}

CUgraphNodeParams KernelTask::describe() const {
  CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_KERNEL};
  params.kernel = params_;
  return params;
}

std::string KernelTask::summary() const {
  return text(entry_->info().name, " grid ", text_of(launch_.grid), " block ", text_of(launch_.block));
}

}  // namespace sim

using namespace sim;

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  return api([&] { launch(arg(config), function, arguments, extra); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared_bytes, CUstream stream, void** arguments, void** extra) {
  return api([&] { launch({gx, gy, gz, bx, by, bz, shared_bytes, stream}, function, arguments, extra); });
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                   unsigned by, unsigned bz, unsigned shared_bytes, CUstream stream,
                                   void** arguments) {
  return api([&] {
    CUlaunchAttribute cooperative{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
    cooperative.value.cooperative = 1;
    launch({gx, gy, gz, bx, by, bz, shared_bytes, stream, &cooperative, 1}, function, arguments, nullptr);
  });
}
