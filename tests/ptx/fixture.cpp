#include "fixture.hpp"

namespace sim::ptx::test {

std::string kernel(std::string_view body, std::string_view declarations) {
  std::string text(kHeader);
  text += declarations;
  text +=
      "\n.entry k(.param .u64 memory) { .reg .b32 %r<9>; .reg .b64 %rd<9>; .reg .pred %p<9>; "
      "ld.param.u64 %rd0, [memory]; mov.u32 %r0, %tid.x; mov.u32 %r8, %ctaid.x;\n";
  return text.append(body).append("\n}\n");
}

Device::Device(std::span<std::uint32_t> shared_with_others)
    : memory(shared_with_others.empty() ? own_ : shared_with_others) {}

std::optional<Fault> Device::run(std::string_view ptx, Launch launch) {
  return run(*Module::load(ptx), launch);
}

std::optional<Fault> Device::run(const Module& module, Launch launch) {
  const std::vector<std::uint64_t> variables(module.variables().size(), kAddress);
  launch.parameters = std::as_bytes(std::span(&kAddress, 1));
  launch.variables = variables;
  return module.run(launch, *this);
}

std::optional<Region> Device::resolve(std::uint64_t address, std::size_t, bool write) {
  ++resolutions;
  if (address - kAddress >= memory.size_bytes() || (write && !writable)) return std::nullopt;
  return Region{kAddress, kAddress + memory.size_bytes(), std::as_writable_bytes(memory).data()};
}

bool Device::set_conditional(std::uint64_t handle, std::uint32_t value) {
  if (handle == 7) condition = value;
  return handle == 7;
}

testing::AssertionResult ran(const std::optional<Fault>& fault) {
  return fault ? testing::AssertionFailure() << fault->message : testing::AssertionSuccess();
}

testing::AssertionResult faulted(const std::optional<Fault>& fault, Fault::Kind kind, std::string_view text) {
  if (!fault) return testing::AssertionFailure() << "the kernel ran to its end";
  const bool matches = fault->kind == kind && fault->message.find(text) != std::string::npos;
  return testing::AssertionResult(matches)
         << "kind " << static_cast<int>(fault->kind) << ": " << fault->message;
}

testing::AssertionResult refused(std::string_view ptx, LoadError::Kind kind, int line,
                                 std::string_view text) {
  try {
    const auto module = Module::load(ptx);
    for (const KernelInfo& info : module->kernels()) {
      if (!info.refusal.empty()) throw LoadError(LoadError::Kind::unsupported, info.refusal);
    }
  } catch (const LoadError& error) {
    const std::string_view message = error.what();
    const bool matches = error.kind() == kind && message.find(text) != message.npos &&
                         message.starts_with("PTX line " + std::to_string(line) + ": ");
    return testing::AssertionResult(matches) << "kind " << static_cast<int>(error.kind()) << ": " << message;
  }
  return testing::AssertionFailure() << "the module loaded";
}

}  // namespace sim::ptx::test
