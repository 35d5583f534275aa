#include "driver/interceptor.hpp"

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "base/text.hpp"
#include "driver/library.hpp"
#include "platform/fork.hpp"
#include "tenure/testing.hpp"

namespace tenure {
namespace detail {

struct Interceptor {
  const DriverFunction* function = nullptr;  // The one to fail. Null counts them all instead.
  testing::FailOptions options;
  std::size_t calls = 0;
  std::size_t failures = 0;
  std::thread::id thread = std::this_thread::get_id();
  std::map<std::string, std::size_t> counts;

  bool wants(const DriverFunction& called) const { return function == nullptr || function == &called; }

  bool fails(const DriverFunction& called) {
    if (function == nullptr) {
      if (thread == std::this_thread::get_id()) ++counts[called.name()];
      return false;
    }
    if (calls++ < options.after || failures == options.times) return false;
    ++failures;
    return true;
  }
};

namespace {

struct Interceptors {
  std::mutex mutex;  // Guards the list and the counts of its members.
  std::vector<Interceptor*> active;

  // A child leaves the blocks that it was forked in, whatever the parent's other threads were calling.
  Interceptors() {
    const auto unlock = [] { immortal<Interceptors>().mutex.unlock(); };
    add_fork_hooks(
        {.before = [] { immortal<Interceptors>().mutex.lock(); }, .in_parent = unlock, .in_child = unlock});
  }

  void add(Interceptor& interceptor) {
    const std::lock_guard lock(mutex);
    active.push_back(&interceptor);
    for (DriverFunction* function : driver_functions()) {
      if (interceptor.wants(*function)) function->divert();
    }
  }

  void remove(Interceptor& interceptor) {
    const std::lock_guard lock(mutex);
    std::erase(active, &interceptor);
  }
};

Interceptors& interceptors() { return immortal<Interceptors>(); }

}  // namespace

CUresult intercept(const DriverFunction& function, FunctionRef<void()> restore) {
  const std::lock_guard lock(interceptors().mutex);
  CUresult result = CUDA_SUCCESS;
  bool wanted = false;
  for (Interceptor* interceptor : interceptors().active) {
    if (!interceptor->wants(function)) continue;
    wanted = true;
    if (interceptor->fails(function)) result = static_cast<CUresult>(interceptor->options.error);
  }
  if (!wanted) restore();
  return result;
}

}  // namespace detail

namespace testing {

using detail::interceptors;

int error_code(std::string_view name) {
  const auto name_of =
      reinterpret_cast<PFN_cuGetErrorName_v6000>(detail::DriverLibrary::get().find("cuGetErrorName", 6000));
  for (int code = 0; code <= CUDA_ERROR_UNKNOWN; ++code) {
    const char* known = nullptr;
    if (name_of(static_cast<CUresult>(code), &known) == CUDA_SUCCESS && known == name) return code;
  }
  throw std::invalid_argument(
      detail::cat("the driver has no error named '", name, "'; give one such as CUDA_ERROR_OUT_OF_MEMORY"));
}

Fail::Fail(std::string_view function, FailOptions options)
    : interceptor_(std::make_unique<detail::Interceptor>()) {
  const auto all = detail::driver_functions();
  const auto found = std::ranges::find_if(all, [&](const auto* entry) { return entry->name() == function; });
  if (found == all.end()) {
    throw std::invalid_argument(
        detail::cat("cannot fail '", function,
                    "': Tenure calls no driver function of that name (give it without a "
                    "suffix such as _v2)"));
  }
  if (options.error <= 0 || options.error > CUDA_ERROR_UNKNOWN)
    throw std::invalid_argument("the error to inject must be a CUresult other than CUDA_SUCCESS");
  interceptor_->function = *found;
  interceptor_->options = options;
  interceptors().add(*interceptor_);
}

Fail::~Fail() { interceptors().remove(*interceptor_); }

std::size_t Fail::failures() const {
  const std::lock_guard lock(interceptors().mutex);
  return interceptor_->failures;
}

CallCounter::CallCounter() : interceptor_(std::make_unique<detail::Interceptor>()) {
  interceptors().add(*interceptor_);
}

CallCounter::~CallCounter() { interceptors().remove(*interceptor_); }

std::map<std::string, std::size_t> CallCounter::counts() const {
  const std::lock_guard lock(interceptors().mutex);
  return interceptor_->counts;
}

}  // namespace testing
}  // namespace tenure
