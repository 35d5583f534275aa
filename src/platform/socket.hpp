#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "platform/file.hpp"

namespace tenure::detail {

// A local socket that carries whole messages between processes of one user. Its name is in no file system, so
// nothing is left behind. A forked child closes its copy, which would hide the parent's death from the peer.
class Socket {
 public:
  enum class Outcome : std::uint8_t { done, later, closed };

  Socket() = default;
  Socket(Socket&& other) noexcept = default;
  Socket& operator=(Socket other) noexcept {
    std::swap(file_, other.file_);
    return *this;
  }
  ~Socket();

  static Socket listen(const std::string& name);
  // The result is empty if no process listens under that name. Throws if the listener is another user's.
  static Socket connect(const std::string& name);
  // The result is empty if no connection is waiting. Connections from other users are closed.
  Socket accept() const;

  int get() const noexcept { return file_.get(); }
  explicit operator bool() const noexcept { return static_cast<bool>(file_); }
  // Returns the peer's process id, or zero if this process cannot see it.
  int peer_process() const noexcept;

  // Sends a message, with a copy of the descriptor `file` if one is given. Never blocks.
  template <class Message>
  Outcome send(const Message& message, int file = -1) const noexcept {
    return send_bytes(&message, sizeof(message), file);
  }
  // Never blocks. A message of another size reads as `closed`.
  template <class Message>
  Outcome receive(Message& message, File& file) const noexcept {
    return receive_bytes(&message, sizeof(message), file);
  }
  void wait_for_room() const noexcept;
  // The peer reads `closed` from now on, and can still send.
  void stop_sending() const noexcept;

 private:
  template <class Open>
  static Socket open_registered(Open open);
  static Socket create();
  bool peer_is_this_user() const noexcept;
  Outcome send_bytes(const void* data, std::size_t size, int file) const noexcept;
  Outcome receive_bytes(void* data, std::size_t size, File& file) const noexcept;

  File file_;
};

}  // namespace tenure::detail
