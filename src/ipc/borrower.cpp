#include "ipc/borrower.hpp"

#include <cerrno>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/text.hpp"
#include "base/wait.hpp"
#include "ipc/lender.hpp"
#include "platform/socket.hpp"
#include "platform/thread.hpp"

namespace tenure::detail {
namespace {

using Outcome = Socket::Outcome;

struct Answer {
  Reply reply;
  File file;
};

[[noreturn]] void throw_gone(Shared kind) {
  throw Error(
      cat("the process that exported this ", noun_of(kind),
          " is gone, or is on another machine or in another network namespace. It must run until the import "
          "is done"));
}

[[noreturn]] void throw_released(Shared kind) {
  throw Error(cat(
      "the exporter has released this ", noun_of(kind),
      ". Keep it there until it has been imported, or send the object itself, which keeps it until then"));
}

// The one connection to an exporter. It stays open while a lease or an unanswered query needs it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  explicit Connection(Socket socket) : socket_(std::move(socket)) {}
  static std::shared_ptr<Connection> to(const Name& name);

  std::uint64_t next_number() noexcept { return ++last_number_; }
  // Sends a query, or queues it if the socket is full. Never blocks.
  void post(const Query& query);
  // Sends a query and waits for the answer. Throws if the exporter is gone or refuses.
  Answer ask(const Query& query);

 private:
  // Sends the queued queries, and returns false if the socket fills up first. Needs the mutex.
  bool flush() noexcept;
  // Stores the answers that have arrived, and returns false if the socket has closed. Needs the mutex.
  bool receive_answers();
  void flush_in_background();

  const Socket socket_;
  std::atomic<std::uint64_t> last_number_{0};
  std::mutex mutex_;  // It is never held across a wait.
  std::deque<Query> unsent_;
  bool flushing_ = false;
  std::map<std::uint64_t, std::optional<Answer>> awaited_;
};

struct Connections {
  std::mutex mutex;
  std::map<Token, std::weak_ptr<Connection>> by_lender;
};

std::shared_ptr<Connection> Connection::to(const Name& name) {
  auto& connections = immortal<Connections>();
  std::unique_lock lock(connections.mutex);
  if (auto known = connections.by_lender[name.lender].lock()) return known;
  std::erase_if(connections.by_lender, [](const auto& entry) { return entry.second.expired(); });
  lock.unlock();
  Socket socket = Socket::connect(socket_name(name.lender));
  if (!socket) throw_gone(name.kind);
  auto connection = std::make_shared<Connection>(std::move(socket));
  lock.lock();
  connections.by_lender[name.lender] = connection;
  return connection;
}

bool Connection::flush() noexcept {
  // An exporter that is gone needs to be told nothing.
  while (!unsent_.empty() && socket_.send(unsent_.front()) != Outcome::later) unsent_.pop_front();
  return unsent_.empty();
}

void Connection::post(const Query& query) {
  const std::lock_guard lock(mutex_);
  unsent_.push_back(query);
  if (flush() || flushing_) return;
  start_background_thread("tenure-borrower", [self = shared_from_this()] {
    self->flush_in_background();
  }).detach();
  flushing_ = true;
}

void Connection::flush_in_background() {
  for (bool more = true; more;) {
    socket_.wait_for_room();
    const std::lock_guard lock(mutex_);
    more = flushing_ = !flush();
  }
}

bool Connection::receive_answers() {
  while (true) {
    Answer answer;
    const Outcome outcome = socket_.receive(answer.reply, answer.file);
    if (outcome != Outcome::done) return outcome == Outcome::later;
    const auto slot = awaited_.find(answer.reply.number);
    if (slot != awaited_.end()) slot->second = std::move(answer);
  }
}

Answer Connection::ask(const Query& query) {
  // Ctrl-C may end the wait. The late answer then finds no slot.
  struct Slot {
    Slot(Connection& connection, std::uint64_t number) : connection(connection), number(number) {
      const std::lock_guard lock(connection.mutex_);
      connection.awaited_[number];
    }
    ~Slot() {
      const std::lock_guard lock(connection.mutex_);
      connection.awaited_.erase(number);
    }
    Connection& connection;
    std::uint64_t number;
  };
  const Slot slot(*this, query.number);
  post(query);
  std::optional<Answer> answer;
  wait_until([&] {
    const std::lock_guard lock(mutex_);
    const bool open = receive_answers();
    answer.swap(awaited_[query.number]);
    return answer || !open;
  });
  if (!answer) throw_gone(query.name.kind);
  if (answer->reply.granted == 0) throw_released(query.name.kind);
  return std::move(*answer);
}

// The importer's end of a lease. Releasing it tells the exporter to end the lease.
class BorrowedLease final : public Resource {
 public:
  explicit BorrowedLease(std::shared_ptr<Connection> connection)
      : Resource(nullptr, Release::plain, Visibility::unlisted),
        number(connection->next_number()),
        connection_(std::move(connection)) {}
  const char* kind() const noexcept override { return "lease"; }

  const std::uint64_t number;

 private:
  void release() override {
    std::exchange(connection_, nullptr)->post({.verb = Query::Verb::give_back, .number = number});
  }

  std::shared_ptr<Connection> connection_;
};

}  // namespace

Grant borrow(const Name& name) {
  require_cuda_usable();
  Grant grant;
  if (is_own(name)) {
    grant.own = take_back(name, grant.terms);
    if (!grant.own) throw_released(name.kind);
    return grant;
  }
  const auto connection = Connection::to(name);
  auto lease = make<BorrowedLease>(connection);
  Answer answer = connection->ask({.verb = Query::Verb::lease, .number = lease->number, .name = name});
  if (name.kind != Shared::event && !answer.file) {
    errno = EMFILE;
    throw_system_error("receiving a pool's file descriptor");
  }
  return {.lease = std::move(lease), .terms = answer.reply.terms, .file = std::move(answer.file)};
}

std::string encode_with_ticket(Name name) {
  if (is_own(name)) {
    name.ticket = issue_own_ticket(name);
  } else {
    const auto connection = Connection::to(name);
    name.ticket =
        connection
            ->ask({.verb = Query::Verb::issue_ticket, .number = connection->next_number(), .name = name})
            .reply.ticket;
  }
  return encode(name);
}

}  // namespace tenure::detail
