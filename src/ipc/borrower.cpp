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

// The one connection to an exporter. It is open while there is a lease or a question.
class Link : public std::enable_shared_from_this<Link> {
 public:
  explicit Link(Socket socket) : socket_(std::move(socket)) {}
  static std::shared_ptr<Link> to(const Name& name);

  std::uint64_t next_number() noexcept { return ++last_number_; }
  // Never blocks.
  void post(const Query& query);
  Answer ask(const Query& query);

 private:
  // These two need mutex_, and return false where the socket is full, or closed.
  bool flush() noexcept;
  bool collect();
  void flush_in_background();

  const Socket socket_;
  std::atomic<std::uint64_t> last_number_{0};
  std::mutex mutex_;  // Never held across a wait.
  std::deque<Query> unsent_;
  bool flushing_ = false;
  std::map<std::uint64_t, std::optional<Answer>> awaited_;
};

struct Links {
  std::mutex mutex;
  std::map<Token, std::weak_ptr<Link>> by_lender;
};

std::shared_ptr<Link> Link::to(const Name& name) {
  auto& links = immortal<Links>();
  std::unique_lock lock(links.mutex);
  if (auto known = links.by_lender[name.lender].lock()) return known;
  std::erase_if(links.by_lender, [](const auto& entry) { return entry.second.expired(); });
  lock.unlock();
  Socket socket = Socket::connect(socket_name(name.lender));
  if (!socket) throw_gone(name.kind);
  auto link = std::make_shared<Link>(std::move(socket));
  lock.lock();
  links.by_lender[name.lender] = link;
  return link;
}

bool Link::flush() noexcept {
  // An exporter that is gone needs to be told nothing.
  while (!unsent_.empty() && socket_.send(unsent_.front()) != Outcome::later) unsent_.pop_front();
  return unsent_.empty();
}

void Link::post(const Query& query) {
  const std::lock_guard lock(mutex_);
  unsent_.push_back(query);
  if (flush() || flushing_) return;
  start_background_thread("tenure-borrower", [self = shared_from_this()] {
    self->flush_in_background();
  }).detach();
  flushing_ = true;
}

void Link::flush_in_background() {
  for (bool more = true; more;) {
    socket_.wait_for_room();
    const std::lock_guard lock(mutex_);
    more = flushing_ = !flush();
  }
}

bool Link::collect() {
  while (true) {
    Answer answer;
    const Outcome outcome = socket_.receive(answer.reply, answer.file);
    if (outcome != Outcome::done) return outcome == Outcome::later;
    const auto slot = awaited_.find(answer.reply.number);
    if (slot != awaited_.end()) slot->second = std::move(answer);
  }
}

Answer Link::ask(const Query& query) {
  // Ctrl-C may end the wait. The late answer then finds no slot.
  struct Slot {
    Slot(Link& link, std::uint64_t number) : link(link), number(number) {
      const std::lock_guard lock(link.mutex_);
      link.awaited_[number];
    }
    ~Slot() {
      const std::lock_guard lock(link.mutex_);
      link.awaited_.erase(number);
    }
    Link& link;
    std::uint64_t number;
  };
  const Slot slot(*this, query.number);
  post(query);
  std::optional<Answer> answer;
  wait_until([&] {
    const std::lock_guard lock(mutex_);
    const bool open = collect();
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
  explicit BorrowedLease(std::shared_ptr<Link> link)
      : Resource(nullptr, kUnlisted), number(link->next_number()), link_(std::move(link)) {}
  const char* kind() const noexcept override { return "lease"; }

  const std::uint64_t number;

 private:
  void release() override {
    std::exchange(link_, nullptr)->post({.verb = Query::Verb::give_back, .number = number});
  }

  std::shared_ptr<Link> link_;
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
  const auto link = Link::to(name);
  auto lease = make<BorrowedLease>(link);
  Answer answer = link->ask({.verb = Query::Verb::lease, .number = lease->number, .name = name});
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
    const auto link = Link::to(name);
    name.ticket = link->ask({.verb = Query::Verb::issue_ticket, .number = link->next_number(), .name = name})
                      .reply.ticket;
  }
  return encode(name);
}

}  // namespace tenure::detail
