// Loaded code. A module is a library as one device sees it, and a function is a kernel as one device does.
#pragma once

#include <string_view>
#include <unordered_map>

#include "driver/memory/allocation.hpp"
#include "ptx/engine.hpp"

namespace sim {

struct Library : Object, std::enable_shared_from_this<Library> {
  using Handle = CUlibrary;
  static constexpr Kind kind = Kind::library;

  struct KernelState {
    CUfunction function = nullptr;
    std::map<CUfunction_attribute, int> attributes;  // Those that were set.
  };

  // The library on one device.
  struct Instance {
    const Context* context = nullptr;  // Null until its variables exist.
    CUmodule module = nullptr;
    std::vector<std::shared_ptr<Allocation>> variables;
    std::shared_ptr<const std::vector<std::uint64_t>> addresses;
    std::vector<KernelState> kernels;
  };

  explicit Library(std::shared_ptr<const ptx::Module> code);
  ~Library() override;
  void close() override;
  // The first call for a device loads the code there, and waits for the whole device.
  Instance& instance(const Context& context);
  void drop(Instance& instance);

  const std::shared_ptr<const ptx::Module> code;
  std::vector<CUkernel> kernels;  // Null until asked for.
  std::vector<Instance> instances;
  std::unordered_map<std::string_view, std::size_t> kernel_indices;  // By name.
  bool unloaded = false;
};

// What a CUkernel or a CUfunction names.
struct Entry : Object {
  const ptx::KernelInfo& info() const { return library->code->kernels()[index]; }
  Library::KernelState& on(const Device& device) const {
    return library->instances[device.ordinal].kernels[index];
  }
  int attribute(CUfunction_attribute name, const Device& device) const;
  int max_threads() const;

  std::shared_ptr<Library> library;
  std::size_t index = 0;
  Device* device = nullptr;  // Null for a CUkernel.
};

// Takes either kind of handle.
std::shared_ptr<Entry> entry_of(const void* handle);
// A function's own, or for a kernel the current context's.
Device& device_for(const Entry& entry);
CUkernel kernel_handle(Library& library, std::size_t index);
CUfunction function_handle(Library& library, std::size_t index, const Context& context);

void unload_code_of(const Context& context);

// How many blocks fit on a multiprocessor at once.
int resident_blocks(const Entry& entry, const Device& device, int threads, std::size_t dynamic_shared_bytes);

}  // namespace sim
