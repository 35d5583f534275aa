#include <algorithm>
#include <cstring>

#include "ptx/scheduler.hpp"

namespace sim::ptx {
namespace {

class LoadedModule final : public Module {
 public:
  explicit LoadedModule(Program program) : program_(std::move(program)) { link(program_); }

  std::span<const KernelInfo> kernels() const override { return program_.kernel_infos; }
  std::span<const Variable> variables() const override { return program_.variables; }
  int target() const override { return program_.target; }

  void initialize(std::size_t variable, std::span<std::byte> storage,
                  std::span<const std::uint64_t> addresses) const override {
    if (storage.size() < program_.variables.at(variable).size ||
        addresses.size() < program_.variables.size()) {
      throw std::invalid_argument("the storage or the addresses don't match the module's variables");
    }
    const InitialValue& value = program_.initial_values[variable];
    std::fill(std::copy(value.bytes.begin(), value.bytes.end(), storage.begin()), storage.end(), std::byte{});
    for (const Relocation& relocation : value.relocations) {
      const Word base = relocation.variable ? addresses[*relocation.variable] : 0;
      const Word bits = (base + relocation.addend) >> relocation.shift;
      std::memcpy(&storage[relocation.offset], &bits, relocation.size);
    }
  }

  std::string source_line(std::uint32_t line) const override { return program_.source_lines.at(line); }

  std::string name_thread(std::uint32_t line, const Dim3& block, const Dim3& thread) const override {
    return ptx::name_thread(program_, line, block, thread);
  }

  std::optional<Fault> run(const Launch& launch, Machine& machine) const override {
    if (const std::string& refusal = program_.kernel_infos.at(launch.kernel).refusal; !refusal.empty())
      return Fault{Fault::Kind::illegal_instruction, refusal};
    return run_grid(program_, launch, machine);
  }

 private:
  Program program_;
};

}  // namespace

std::shared_ptr<const Module> Module::load(std::string_view ptx) {
  return std::make_shared<const LoadedModule>(parse(ptx, false));
}

std::shared_ptr<const Module> Module::load_linked(std::string_view modules) {
  return std::make_shared<const LoadedModule>(parse(modules, true));
}

}  // namespace sim::ptx
