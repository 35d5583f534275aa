#include "ipc/lender.hpp"

#include <map>
#include <thread>
#include <vector>

#include "base/text.hpp"
#include "lifetime/access.hpp"
#include "lifetime/reaper.hpp"
#include "platform/poller.hpp"
#include "platform/socket.hpp"
#include "platform/thread.hpp"

namespace tenure::detail {
namespace {

// How long the thread leaves importers waiting while this process is out of file descriptors or memory.
constexpr auto kRetryPeriod = std::chrono::milliseconds(20);

// Makes an object, the subject, available to importers. The subject holds its offer, so both go together.
class Offer final : public Resource {
 public:
  Offer(Resource& subject, const Name& name, const PoolFile* file, const Terms& terms)
      : Resource(nullptr, Release::plain, Visibility::unlisted),
        subject(subject),
        descriptor(name),
        file(file),
        terms_(terms) {
    Access::pin(subject);
  }
  const char* kind() const noexcept override { return "offer"; }

  // The caller must hold the subject.
  Terms terms() const {
    Terms terms = terms_;
    if (file != nullptr) {
      terms.place = file->place;
      terms.pool = file->uuid();
    }
    return terms;
  }

  Resource& subject;
  const Name descriptor;
  const PoolFile* const file;

 private:
  void release() override;

  const Terms terms_;
};

// Holds an offered object for an importer or for a ticket. Reports list it as that object's holder.
class Lease final : public Resource {
 public:
  struct Kind {
    const char* name;
    const char* holder;
  };
  static constexpr Kind kImporter{"importer", "that process, until it lets go or exits"};
  static constexpr Kind kTicket{"unread pickle", "a pickle, until it is read or its pool is closed"};

  Lease(Kind kind, int process, const Offer& offer, Hold<Resource> subject)
      : Resource(nullptr, Release::plain),
        offer(offer),
        kind_(kind),
        process_(process),
        slot_(keep_hold(std::move(subject))) {}
  const char* kind() const noexcept override { return kind_.name; }
  const char* outside_holder() const noexcept override { return kind_.holder; }
  std::string name() const override { return process_ > 0 ? cat("process ", process_) : ""; }
  Hold<Resource> end() noexcept { return replace(slot_, nullptr); }

  const Offer& offer;

 private:
  const Kind kind_;
  const int process_;
  const std::size_t slot_;
};

using Leases = std::map<std::uint64_t, Hold<Lease>>;
// Leases that have left the tables. Their owner drops them once it has unlocked the mutex.
using EndedLeases = std::vector<Hold<Lease>>;

struct Importer {
  int process = 0;
  Socket socket;
  File exit;  // Watches the process, if its socket has closed while it still had leases.
  Leases leases;
};

// Answers importers from a thread of its own. Every method but get() and run() needs the mutex, which is
// never held across a driver call, a wait or user code.
class Lender {
 public:
  static Lender& get() { return immortal<Lender>(); }

  void start();
  bool is_named(const Token& name) const { return listener_ && name == name_; }
  const Token& name() const { return name_; }
  const Offer* find(const Name& name, Hold<Resource>& subject) const;
  std::uint64_t issue_ticket(const Name& name);
  void redeem(const Name& name, EndedLeases& ended);
  // Handles every connection and query that has arrived. Returns false if some of that must be tried again.
  bool serve(EndedLeases& ended) noexcept;

  std::mutex mutex;
  std::map<Token, const Offer*> offers;
  std::map<const Resource*, const Offer*> offer_of;
  Leases tickets;

 private:
  void run();
  void accept_importers();
  void serve_importer(int descriptor, EndedLeases& ended);
  void answer(Importer& importer, const Query& query, EndedLeases& ended);

  Token name_{};
  Socket listener_;
  Poller poller_;
  std::map<int, Importer> importers_;  // The key is the descriptor that the poller watches.
  std::uint64_t last_ticket_ = 0;
};

void Offer::release() {
  Lender& lender = Lender::get();
  {
    const std::lock_guard lock(lender.mutex);
    lender.offers.erase(descriptor.object);
    lender.offer_of.erase(&subject);
  }
  Access::unpin(subject);
}

void end_lease(Leases& leases, std::uint64_t number, EndedLeases& ended) {
  if (auto node = leases.extract(number)) ended.push_back(std::move(node.mapped()));
}

void Lender::start() {
  if (listener_) return;
  name_ = random_token();
  Socket listener = Socket::listen(socket_name(name_));
  poller_ = Poller::create();
  if (!poller_.add(listener.get())) throw_system_error("epoll");
  start_background_thread("tenure-lender", [this] { run(); }).detach();
  listener_ = std::move(listener);
  Reaper::before_drain.store(settle_leases);
}

void Lender::run() {
  while (poller_.wait() && may_release()) {
    EndedLeases ended;
    std::unique_lock lock(mutex);
    const bool served = serve(ended);
    // Importers wait for this thread, so it leaves releases to the reaper. It hands them over under the
    // mutex, so that no drain misses one.
    for (const auto& lease : ended) Reaper::drop_later(lease->end());
    lock.unlock();
    if (!served) std::this_thread::sleep_for(kRetryPeriod);
  }
}

bool Lender::serve(EndedLeases& ended) noexcept {
  if (!listener_) return true;
  bool served = true;
  const auto attempt = [&](auto step) {
    try {
      step();
    } catch (const std::exception&) {
      served = false;
    }
  };
  attempt([&] { accept_importers(); });
  attempt([&] {
    for (const int descriptor : poller_.ready(importers_.size() + 1)) {
      if (descriptor != listener_.get()) serve_importer(descriptor, ended);
    }
  });
  return served;
}

void Lender::accept_importers() {
  while (Socket socket = listener_.accept()) {
    const int descriptor = socket.get();
    if (poller_.add(descriptor))
      importers_[descriptor] = {.process = socket.peer_process(), .socket = std::move(socket)};
  }
}

void Lender::serve_importer(int descriptor, EndedLeases& ended) {
  Importer& importer = importers_.at(descriptor);
  while (importer.socket) {
    Query query;
    File unwanted;
    const Socket::Outcome outcome = importer.socket.receive(query, unwanted);
    if (outcome == Socket::Outcome::later) return;
    if (outcome == Socket::Outcome::closed) break;
    answer(importer, query, ended);
  }
  poller_.remove(descriptor);
  auto node = importers_.extract(descriptor);

  // A dying process may lose its sockets before its kernels have been stopped, so its leases last until it
  // has ended.
  if (importer.socket && importer.process > 0 && !importer.leases.empty()) {
    importer.socket = {};
    importer.exit = watch_process(importer.process);
    if (importer.exit && poller_.add(importer.exit.get())) {
      node.key() = importer.exit.get();
      importers_.insert(std::move(node));
      return;
    }
  }
  for (auto& [number, lease] : importer.leases) ended.push_back(std::move(lease));
}

void Lender::answer(Importer& importer, const Query& query, EndedLeases& ended) {
  end_lease(importer.leases, query.number, ended);
  if (query.verb == Query::Verb::give_back) return;
  Reply reply{.number = query.number};
  int file = -1;
  Hold<Resource> subject;
  if (query.verb == Query::Verb::issue_ticket) {
    reply.granted = reply.ticket = issue_ticket(query.name);
  } else if (const Offer* offer = find(query.name, subject)) {
    importer.leases[query.number] =
        make<Lease>(Lease::kImporter, importer.process, *offer, std::move(subject));
    redeem(query.name, ended);
    reply.granted = 1;
    reply.terms = offer->terms();
    if (offer->file != nullptr) file = offer->file->descriptor();
  }
  // Closing the socket would end the leases that the importer is still using.
  if (importer.socket.send(reply, file) != Socket::Outcome::done) importer.socket.stop_sending();
}

const Offer* Lender::find(const Name& name, Hold<Resource>& subject) const {
  const auto found = offers.find(name.object);
  if (found == offers.end()) return nullptr;
  const Offer& offer = *found->second;
  if (offer.descriptor.kind != name.kind || !offer.subject.try_hold_alive()) return nullptr;
  subject = Hold<Resource>::adopt(&offer.subject);
  return &offer;
}

std::uint64_t Lender::issue_ticket(const Name& name) {
  Hold<Resource> subject;
  const Offer* offer = find(name, subject);
  if (offer == nullptr) return 0;
  tickets[++last_ticket_] = make<Lease>(Lease::kTicket, 0, *offer, std::move(subject));
  return last_ticket_;
}

void Lender::redeem(const Name& name, EndedLeases& ended) {
  const auto ticket = tickets.find(name.ticket);
  if (ticket != tickets.end() && ticket->second->offer.descriptor.object == name.object) {
    end_lease(tickets, name.ticket, ended);
  }
}

}  // namespace

std::string socket_name(const Token& lender) { return "tenure-" + to_hex(lender); }

Name offer(Resource& subject, Shared kind, const PoolFile* file, FunctionRef<void(Terms&)> describe) {
  Lender& lender = Lender::get();
  Terms terms;
  std::unique_lock lock(lender.mutex);
  if (!lender.offer_of.contains(&subject)) {
    lock.unlock();
    describe(terms);
    lock.lock();
  }
  if (const auto known = lender.offer_of.find(&subject); known != lender.offer_of.end()) {
    return known->second->descriptor;
  }
  lender.start();
  const Name name{.kind = kind, .lender = lender.name(), .object = random_token()};
  auto fresh = make<Offer>(subject, name, file, terms);
  lender.offers[name.object] = lender.offer_of[&subject] = fresh.get();
  subject.keep_hold(std::move(fresh));
  return name;
}

bool is_own(const Name& name) {
  Lender& lender = Lender::get();
  const std::lock_guard lock(lender.mutex);
  return lender.is_named(name.lender);
}

Hold<Resource> take_back(const Name& name, Terms& terms) {
  Lender& lender = Lender::get();
  Hold<Resource> subject;
  EndedLeases ended;
  const std::lock_guard lock(lender.mutex);
  if (const Offer* offer = lender.find(name, subject)) {
    terms = offer->terms();
    lender.redeem(name, ended);
  }
  return subject;
}

std::uint64_t issue_own_ticket(const Name& name) {
  Lender& lender = Lender::get();
  const std::lock_guard lock(lender.mutex);
  return lender.issue_ticket(name);
}

void settle_leases() noexcept {
  Lender& lender = Lender::get();
  EndedLeases ended;
  const std::lock_guard lock(lender.mutex);
  lender.serve(ended);
}

void give_up_tickets(const PoolFile& file) noexcept {
  Lender& lender = Lender::get();
  EndedLeases ended;
  const std::lock_guard lock(lender.mutex);
  for (auto& [number, ticket] : lender.tickets) {
    if (ticket->offer.file == &file) ended.push_back(std::move(ticket));
  }
  std::erase_if(lender.tickets, [](const auto& entry) { return !entry.second; });
}

}  // namespace tenure::detail
