#include "driver/queue/shared_event.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "driver/queue/context.hpp"
#include "driver/queue/event.hpp"

namespace sim {
namespace {

constexpr const char* file_name = "tenure-sim-event";

// Names a descriptor of the exporter's, which only its own user can open.
struct Export {
  std::uint64_t process;
  std::uint64_t descriptor;
  std::uint64_t identity;
};

SharedFile open_exported(const CUipcEventHandle& handle) {
  Export exported{};
  std::memcpy(&exported, &handle, sizeof(exported));
  require(exported.process != static_cast<std::uint64_t>(getpid()), "the event is this process's own",
          CUDA_ERROR_INVALID_CONTEXT);
  const std::string path = text("/proc/", exported.process, "/fd/", exported.descriptor);
  require(SharedFile::is_named(path, file_name), "the handle is damaged, or its exporter is gone");
  SharedFile file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  require(file.identity() == exported.identity, "the exported event is gone");
  return file;
}

class SharedEventWait : public Task {
 public:
  explicit SharedEventWait(std::shared_ptr<SharedEvent> event) : event_(std::move(event)) {}
  void run(Execution& execution) const override { event_->await(record_, execution.device); }

 private:
  std::shared_ptr<SharedEvent> event_;
  std::uint32_t record_ = event_->last_record();
};

}  // namespace

struct SharedEvent::Counts {
  std::atomic<std::uint32_t> begun;
  std::atomic<std::uint32_t> ended;
};

SharedEvent::SharedEvent() : file_(file_name, sizeof(Counts)), storage_(file_) {}
SharedEvent::SharedEvent(const CUipcEventHandle& exported)
    : file_(open_exported(exported)), storage_(file_) {}

SharedEvent::Counts& SharedEvent::counts() const { return *reinterpret_cast<Counts*>(storage_.data()); }

CUipcEventHandle SharedEvent::exported() const {
  const Export exported{static_cast<std::uint64_t>(getpid()), static_cast<std::uint64_t>(file_.descriptor()),
                        file_.identity()};
  CUipcEventHandle handle{};
  std::memcpy(&handle, &exported, sizeof(exported));
  return handle;
}

std::uint32_t SharedEvent::begin_record() { return ++counts().begun; }
std::uint32_t SharedEvent::last_record() const { return counts().begun; }
bool SharedEvent::has_ended(std::uint32_t record) const { return counts().ended >= record; }

void SharedEvent::end_record(std::uint32_t record) {
  std::uint32_t seen = counts().ended;
  while (seen < record && !counts().ended.compare_exchange_weak(seen, record)) {
  }
  syscall(SYS_futex, &counts().ended, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void SharedEvent::await(std::uint32_t record, const Device& device) const {
  const Unlocked unlocked;
  const timespec between_fault_checks{.tv_nsec = 100'000'000};
  for (std::uint32_t seen = counts().ended; seen < record && !device.halted; seen = counts().ended) {
    syscall(SYS_futex, &counts().ended, FUTEX_WAIT, seen, &between_fault_checks, nullptr, 0);
  }
}

TaskPtr make_shared_event_wait(std::shared_ptr<SharedEvent> event) {
  return std::make_shared<SharedEventWait>(std::move(event));
}

}  // namespace sim

using namespace sim;

CUresult cuIpcGetEventHandle(CUipcEventHandle* exported, CUevent handle) {
  return api([&] {
    const auto event = lookup<Event>(handle);
    require(event->shared != nullptr, "the event is not an interprocess one", CUDA_ERROR_INVALID_HANDLE);
    arg(exported) = event->shared->exported();
  });
}

CUresult cuIpcOpenEventHandle(CUevent* handle, CUipcEventHandle exported) {
  return api([&] {
    auto& result = arg(handle);
    const auto event =
        std::make_shared<Event>(*working_context(), CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
    event->shared = std::make_shared<SharedEvent>(exported);
    result = publish(event);
  });
}
