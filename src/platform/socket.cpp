#include "platform/socket.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <optional>
#include <set>
#include <system_error>

#include "base/process.hpp"
#include "base/wait.hpp"
#include "platform/fork.hpp"
#include "tenure/error.hpp"

namespace tenure::detail {
namespace {

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct OpenSockets {
  OpenSockets() {
    add_fork_hooks({.before = [] { immortal<OpenSockets>().mutex.lock(); },
                    .in_parent = [] { immortal<OpenSockets>().mutex.unlock(); },
                    .in_child = [] { immortal<OpenSockets>().close_all_and_unlock(); }});
  }

  void close_all_and_unlock() noexcept {
    for (const int descriptor : all) close(descriptor);
    all.clear();
    mutex.unlock();
  }

  std::mutex mutex;  // Held while a socket is opened or closed, so that no fork comes between.
  std::set<int> all;
};

struct Address {
  // The leading zero puts the name in the abstract namespace.
  explicit Address(const std::string& name)
      : size(offsetof(sockaddr_un, sun_path) + 1 + name.copy(raw.sun_path + 1, sizeof(raw.sun_path) - 1)) {}
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&raw); }

  sockaddr_un raw{.sun_family = AF_UNIX};
  socklen_t size;
};

// One message, with room for one file descriptor.
struct Packet {
  Packet(void* data, std::size_t size) : content{data, size} {}

  iovec content;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{
      .msg_iov = &content, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

std::optional<ucred> peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? std::optional(peer) : std::nullopt;
}

Socket::Outcome outcome_of(ssize_t transferred, std::size_t size) {
  if (transferred < 0 && (errno == EAGAIN || errno == EINTR)) return Socket::Outcome::later;
  return static_cast<std::size_t>(transferred) == size ? Socket::Outcome::done : Socket::Outcome::closed;
}

}  // namespace

template <class Open>
Socket Socket::open_registered(Open open) {
  auto& sockets = immortal<OpenSockets>();
  Socket socket;
  const std::lock_guard lock(sockets.mutex);
  socket.file_ = File(open());
  if (socket) sockets.all.insert(socket.get());
  return socket;
}

Socket::~Socket() {
  if (!file_) return;
  auto& sockets = immortal<OpenSockets>();
  const std::lock_guard lock(sockets.mutex);
  sockets.all.erase(get());
  file_ = {};
}

Socket Socket::create() {
  Socket socket = open_registered([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0); });
  if (!socket) throw_system_error("socket");
  return socket;
}

Socket Socket::listen(const std::string& name) {
  Socket socket = create();
  const Address address(name);
  if (bind(socket.get(), address.get(), address.size) != 0) throw_system_error("bind");
  if (::listen(socket.get(), SOMAXCONN) != 0) throw_system_error("listen");
  return socket;
}

Socket Socket::connect(const std::string& name) {
  Socket socket = create();
  const Address address(name);
  int error = 0;
  wait_until([&] {
    error = ::connect(socket.get(), address.get(), address.size) == 0 ? 0 : errno;
    return error != EAGAIN;
  });
  if (error == ECONNREFUSED || error == ENOENT) return {};
  if (error != 0) throw std::system_error(error, std::generic_category(), "connect");
  if (!socket.peer_is_this_user())
    throw Error("only processes of one user can share, and the exporter is another's");
  return socket;
}

Socket Socket::accept() const {
  while (true) {
    Socket socket = open_registered([&] { return accept4(get(), nullptr, nullptr, kFlags); });
    if (!socket && errno != EAGAIN) throw_system_error("accept");
    if (!socket || socket.peer_is_this_user()) return socket;
  }
}

bool Socket::peer_is_this_user() const noexcept {
  const auto peer = peer_of(get());
  return peer && peer->uid == geteuid();
}

int Socket::peer_process() const noexcept {
  const auto peer = peer_of(get());
  // Some sandboxes answer with the caller's own id.
  return peer && peer->pid != getpid() ? peer->pid : 0;
}

Socket::Outcome Socket::send_bytes(const void* data, std::size_t size, int file) const noexcept {
  Packet packet(const_cast<void*>(data), size);
  if (file >= 0) {
    cmsghdr& rights = *CMSG_FIRSTHDR(&packet.header);
    rights.cmsg_len = CMSG_LEN(sizeof(file));
    rights.cmsg_level = SOL_SOCKET;
    rights.cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(&rights), &file, sizeof(file));
  } else {
    packet.header.msg_control = nullptr;
    packet.header.msg_controllen = 0;
  }
  return outcome_of(sendmsg(get(), &packet.header, MSG_NOSIGNAL), size);
}

Socket::Outcome Socket::receive_bytes(void* data, std::size_t size, File& file) const noexcept {
  Packet packet(data, size);
  const auto read = [&] { return recvmsg(get(), &packet.header, MSG_CMSG_CLOEXEC | MSG_TRUNC); };
  ssize_t received = read();
  // A peer that left a reply unread is reported once, ahead of what it sent.
  if (received < 0 && errno == ECONNRESET) received = read();
  const cmsghdr* rights = received > 0 ? CMSG_FIRSTHDR(&packet.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
    file = File(descriptor);
  }
  return outcome_of(received, size);
}

void Socket::wait_for_room() const noexcept {
  pollfd wanted{.fd = get(), .events = POLLOUT};
  poll(&wanted, 1, -1);
}

void Socket::stop_sending() const noexcept { shutdown(get(), SHUT_WR); }

}  // namespace tenure::detail
