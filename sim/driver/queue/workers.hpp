#pragma once

#include <functional>

namespace sim {

// Runs a job on a driver thread, with the lock. Any job may block for good, so there are as many threads as
// there are jobs in progress.
void run_on_worker(std::function<void()> job);

}  // namespace sim
