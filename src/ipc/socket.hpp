// What sharing needs from Linux.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

namespace tenure::detail {

// A std::system_error from errno.
[[noreturn]] void throw_system_error(const char* call);

// Starts a thread that takes no signals, and that nobody joins.
void start_thread(const char* name, std::function<void()> body);

// Owns a file descriptor.
class File {
 public:
  File() = default;
  explicit File(int descriptor) noexcept : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  int get() const noexcept { return descriptor_; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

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
  // Empty if nobody listens.
  static Socket connect(const std::string& name);
  // Empty if nobody waits. It turns other users away.
  Socket accept() const;

  int get() const noexcept { return file_.get(); }
  explicit operator bool() const noexcept { return static_cast<bool>(file_); }
  // Zero where the peer's number is not known to this process.
  pid_t peer_process() const noexcept;

  // Neither blocks. A message of another size reads as `closed`.
  template <class Message>
  Outcome send(const Message& message, int file = -1) const noexcept {
    return send_bytes(&message, sizeof(message), file);
  }
  template <class Message>
  Outcome receive(Message& message, File& file) const noexcept {
    return receive_bytes(&message, sizeof(message), file);
  }
  void wait_for_room() const noexcept;
  // The peer reads `closed` from now on, and can still send.
  void stop_sending() const noexcept;

 private:
  template <class Open>
  static Socket enrolled(Open open);
  static Socket create();
  bool peer_is_this_user() const noexcept;
  Outcome send_bytes(const void* data, std::size_t size, int file) const noexcept;
  Outcome receive_bytes(void* data, std::size_t size, File& file) const noexcept;

  File file_;
};

}  // namespace tenure::detail
