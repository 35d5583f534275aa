// Runs a grid on one host thread, in rounds that give each resident warp a turn.
#pragma once

#include "ptx/context.hpp"

namespace sim::ptx {

std::optional<Fault> run_grid(const Program& program, const Launch& launch, Machine& machine);

std::string name_thread(const Program& program, std::uint32_t line, const Dim3& block, const Dim3& thread);

// Starts `lanes` at the top of `function`, above the caller's frame if there is one.
Frame& push_frame(Context& context, const Function& function, Frame* caller, Lanes lanes);

// Each completes the waits of the running warp that its arrivals and exits now allow.
void settle_collectives(Context& context);
void settle_barriers(Context& context);

}  // namespace sim::ptx
