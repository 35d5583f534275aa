#pragma once

#include <stdexcept>

#include "base/warning.hpp"
#include "driver/calling_thread.hpp"
#include "lifetime/foreign.hpp"
#include "tenure/host_function.hpp"

namespace tenure::detail {

// A user's host function, as the driver is given it: `run`, with this object as its data.
class HostCallback final : public Foreign {
 public:
  explicit HostCallback(HostFunction host_function)
      : Foreign("callback", std::move(host_function.owner)),
        function(host_function.function),
        data(host_function.data) {
    if (function == nullptr) throw std::invalid_argument("the host function is null");
  }

  static void run(void* self) noexcept {
    const auto& callback = *static_cast<const HostCallback*>(self);
    const InHostCallback inside;
    try {
      callback.function(callback.data);
    } catch (...) {
      warn("a host callback", std::current_exception());
    }
  }

  void (*const function)(void*);
  void* const data;
};

}  // namespace tenure::detail
