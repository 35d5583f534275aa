#include "driver/queue/workers.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <deque>

#include "driver/base/api.hpp"

namespace sim {
namespace {

constexpr int max_idle = 8;

struct Workers {
  std::deque<std::function<void()>> jobs;
  std::condition_variable wake;
  int idle = 0;
  // Only one thread is summoned at a time, and it summons the next, so a burst of short jobs needs few.
  bool summoned = false;
};

void* work(void*);

void summon(Workers& workers) {
  if (workers.summoned || workers.jobs.empty()) return;
  workers.summoned = true;
  if (workers.idle) return workers.wake.notify_one();
  // Signals are for the program's own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  workers.summoned = pthread_create(&thread, nullptr, work, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (workers.summoned) pthread_detach(thread);
}

void* work(void*) {
  pthread_setname_np(pthread_self(), "tenure-sim");
  auto& workers = immortal<Workers>();
  std::unique_lock lock(driver_lock());
  for (;;) {
    workers.summoned = false;
    while (!workers.jobs.empty()) {
      const std::function<void()> job = std::move(workers.jobs.front());
      workers.jobs.pop_front();
      summon(workers);
      job();
    }
    if (workers.idle == max_idle) return nullptr;
    ++workers.idle;
    workers.wake.wait(lock);
    --workers.idle;
  }
}

}  // namespace

void run_on_worker(std::function<void()> job) {
  auto& workers = immortal<Workers>();
  workers.jobs.push_back(std::move(job));
  summon(workers);
}

}  // namespace sim
