#include "platform/poller.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tenure::detail {

Poller Poller::create() {
  Poller poller;
  poller.file_ = File(epoll_create1(EPOLL_CLOEXEC));
  if (!poller.file_) throw_system_error("epoll");
  return poller;
}

bool Poller::add(int descriptor) const noexcept {
  epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
  return epoll_ctl(file_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0;
}

void Poller::remove(int descriptor) const noexcept {
  epoll_ctl(file_.get(), EPOLL_CTL_DEL, descriptor, nullptr);
}

bool Poller::wait() const noexcept {
  pollfd wanted{.fd = file_.get(), .events = POLLIN};
  poll(&wanted, 1, -1);
  return (wanted.revents & POLLNVAL) == 0;
}

std::vector<int> Poller::ready(std::size_t limit) const {
  std::vector<epoll_event> events(limit);
  const int count = epoll_wait(file_.get(), events.data(), static_cast<int>(limit), 0);
  std::vector<int> descriptors;
  descriptors.reserve(limit);
  for (int i = 0; i < count; ++i) descriptors.push_back(int{events[i].data.fd});
  return descriptors;
}

File watch_process(int process_id) noexcept {
  File process(static_cast<int>(syscall(SYS_pidfd_open, process_id, 0)));
  pollfd wanted{.fd = process.get(), .events = POLLIN};
  if (process && poll(&wanted, 1, 0) == 1) return {};
  return process;
}

}  // namespace tenure::detail
