#pragma once

#include <functional>
#include <thread>

namespace tenure::detail {

// Starts a thread that takes none of the program's signals. Debuggers show `name`, which has at most 15
// characters. Throws std::system_error if the system has no thread to give.
std::thread start_background_thread(const char* name, std::function<void()> body);

}  // namespace tenure::detail
