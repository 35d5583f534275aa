#include <algorithm>

#include "ptx/access.hpp"
#include "ptx/builtins.hpp"
#include "ptx/device_runtime.hpp"
#include "ptx/lexer.hpp"
#include "ptx/program.hpp"

namespace sim::ptx {
namespace {

// The functions that a kernel may run, itself included.
std::vector<std::uint32_t> reachable(const Program& program, std::uint32_t entry) {
  std::vector<std::uint32_t> found;
  std::vector<bool> seen(program.functions.size());
  const auto visit = [&](std::uint32_t index) {
    if (!seen[index]) found.push_back(index);
    seen[index] = true;
  };
  visit(entry);
  bool indirect = false;
  for (std::size_t next = 0; next != found.size();) {
    const Function& function = program.functions[found[next++]];
    for (std::uint32_t callee : function.callees) visit(callee);
    if (!function.calls_indirectly || indirect) continue;
    indirect = true;
    for (std::uint32_t index = 0; index < program.functions.size(); ++index) {
      if (program.functions[index].address_taken && !program.functions[index].is_kernel) visit(index);
    }
  }
  return found;
}

std::string refusal_of(const Program& program, const Kernel& kernel) {
  for (std::uint32_t index : reachable(program, kernel.function)) {
    if (!program.functions[index].refusal.empty()) return program.functions[index].refusal;
  }
  return {};
}

// A gap follows each variable, so that an overrun doesn't land in the next. Gaps count against no limit.
void lay_out_shared(const Program& program, Kernel& kernel, KernelInfo& info) {
  std::vector<std::uint32_t> used;
  for (std::uint32_t index : reachable(program, kernel.function)) {
    const Function& function = program.functions[index];
    used.insert(used.end(), function.shared_variables.begin(), function.shared_variables.end());
    if (function.uses_reserved_shared) kernel.shared_begin = 0;
  }
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());

  std::size_t end = kReservedShared;
  std::size_t dynamic_alignment = 1;
  std::vector<std::uint8_t>& gaps = kernel.shared_gaps;
  gaps.resize(kReservedShared);
  for (std::uint32_t index : used) {
    const SharedVariable& variable = program.shared_variables[index];
    if (variable.dynamic) {
      dynamic_alignment = std::max({dynamic_alignment, variable.alignment, std::size_t{16}});
      continue;
    }
    const std::size_t address = align_up(gaps.size(), variable.alignment);
    end = align_up(end, variable.alignment) + variable.size;
    if (end > kMaxShared || address > 4 * std::size_t{kMaxShared})
      malformed(kernel.line, {"'", info.name, "' needs too much shared memory"});
    kernel.shared_addresses.emplace_back(index, address);
    gaps.resize(address, true);
    gaps.resize(address + variable.size, false);
    gaps.resize(gaps.size() + std::clamp<std::size_t>(variable.size, 128, 1024), true);
  }
  kernel.dynamic_shared = align_up(gaps.size(), dynamic_alignment);
  info.static_shared_bytes = align_up(end, dynamic_alignment) - kReservedShared;
}

}  // namespace

bool Function::accepts(const Call& call) const {
  const auto same_sizes = [](const std::vector<Slot>& a, const std::vector<Slot>& b) {
    return std::ranges::equal(a, b, {}, &Slot::size, &Slot::size);
  };
  return same_sizes(call.results, signature.results) && same_sizes(call.arguments, signature.arguments);
}

void link(Program& program) {
  for (const Variable& variable : program.variables) {
    if (variable.size == 0) unsupported(1, {"unresolved external variable '", variable.name, "'"});
  }
  for (Function& function : program.functions) {
    discard_unread_atomic_results(function);
    if (!function.code.empty() || function.first_use == 0) continue;
    function.builtin = find_builtin(function);
    if (function.builtin) continue;
    if (!is_of_device_runtime(function.name))
      unsupported(function.first_use, {"unresolved external function '", function.name, "'"});
    function.refusal = "PTX line " + std::to_string(function.first_use) + ": unsupported function '" +
                       function.name + "' (the device runtime)";
  }
  for (std::size_t i = 0; i < program.kernels.size(); ++i) {
    lay_out_shared(program, program.kernels[i], program.kernel_infos[i]);
    program.kernel_infos[i].refusal = refusal_of(program, program.kernels[i]);
  }
}

}  // namespace sim::ptx
