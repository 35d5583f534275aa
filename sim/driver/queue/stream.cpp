#include "driver/queue/stream.hpp"

#include <algorithm>
#include <condition_variable>
#include <set>
#include <utility>

#include "driver/graph/capture.hpp"
#include "driver/queue/context.hpp"
#include "driver/queue/workers.hpp"

namespace sim {
namespace {

// Above the real driver's, so that what doesn't block there doesn't block here.
constexpr std::size_t queue_capacity = 4096;

struct Progress {
  std::condition_variable_any changed;
  std::set<std::uint64_t> pending_tasks;
};

Progress& progress() { return immortal<Progress>(); }

void sweep(Device& device) {
  std::erase_if(device.unobserved, [length = device.unobserved.size()](const auto& entry) {
    return entry.second->clock().own.forgettable(length);
  });
  device.sweep_at = 2 * device.unobserved.size() + 16;
}

void hand_to_worker(std::shared_ptr<Stream> stream) {
  run_on_worker([stream = std::move(stream)] { stream->pump(true); });
}

// It ends with its thread or its context, whichever goes first.
std::shared_ptr<Stream> per_thread_stream(const std::shared_ptr<Context>& context) {
  Thread& thread = this_thread();
  std::shared_ptr<Stream>& stream = context->per_thread[thread.id];
  if (stream) return stream;
  thread.at_end.emplace_back([weak = std::weak_ptr(context), id = thread.id] {
    const auto owner = weak.lock();
    if (owner && owner->per_thread.contains(id)) owner->per_thread.extract(id).mapped()->close();
  });
  return stream = std::make_shared<Stream>(context, Stream::Role::per_thread, CU_STREAM_DEFAULT);
}

}  // namespace

Stream::Stream(std::shared_ptr<Context> context, Role role, unsigned flags, int priority)
    : context(std::move(context)), role(role), flags(flags), priority(priority) {
  static std::uint64_t streams = 0;
  const std::uint64_t id = ++streams;
  const char* prefix = role == Role::legacy ? "legacy " : role == Role::per_thread ? "per-thread " : "";
  clock_.own.timeline = std::make_shared<Timeline>(
      Timeline{.id = id, .device = device().ordinal, .name = text(prefix, "stream ", id)});
}

void Stream::close() {
  leave_capture(*this);
  timeline().closed = true;
  for (const auto& branch : std::exchange(branches, {})) branch->close();
}

Device& Stream::device() const { return context->device; }

void Stream::admit() {
  while (counted_ >= queue_capacity || device().stalls) {
    if (device().stalls) {
      progress().changed.wait(driver_lock());
    } else {
      await({clock_.own.timeline, timeline().completed + 1});
    }
  }
}

std::vector<Clock> Stream::implicit_predecessors() const {
  std::vector<Clock> found;
  const auto consider = [&](const Clock& other) {
    if (!other.own.observed() && !clock_.covers(other.own)) found.push_back(other);
  };
  for (const Clock& clock : context->barrier) consider(clock);
  if (role == Role::legacy) {
    sweep(device());
    for (const auto& [id, other] : device().unobserved) {
      if (other->context == context && other->blocking()) consider(other->clock_);
    }
  } else if (blocking() && context->legacy) {
    consider(context->legacy->clock_);
  }
  return found;
}

Clock Stream::next_clock() const {
  Clock next = clock_;
  for (const Clock& other : implicit_predecessors()) next.merge(other);
  return next;
}

void Stream::follow(const Clock& other) {
  if (other.own.observed() || clock_.covers(other.own)) return;
  clock_.merge(other);
  if (!other.own.completed()) awaits_.push_back(other.own);
}

const Clock& Stream::enqueue(Operation operation) {
  for (const Clock& other : implicit_predecessors()) follow(other);
  clock_.own.tick = ++timeline().submitted;
  const std::uint64_t sequence = next_sequence();
  if (operation.task) progress().pending_tasks.insert(progress().pending_tasks.end(), sequence);
  counted_ += operation.counted;
  queue_.push_back({std::move(operation), std::exchange(awaits_, {}), clock_, sequence});
  if (device().unobserved.size() >= device().sweep_at) sweep(device());
  device().unobserved.try_emplace(timeline().id, shared_from_this());
  if (!std::exchange(busy_, true)) pump(false);
  return clock_;
}

void Stream::pump(bool on_worker) {
  while (!queue_.empty()) {
    Queued& head = queue_.front();
    for (; !head.awaits.empty(); head.awaits.pop_back()) {
      const Stamp& awaited = head.awaits.back();
      if (awaited.completed()) continue;
      awaited.timeline->blocked.emplace(awaited.tick, shared_from_this());
      return;
    }
    if (const TaskPtr& task = head.operation.task) {
      if (!on_worker) return hand_to_worker(shared_from_this());
      Execution execution{device(), head.clock, head.sequence, head.operation.conditions.get()};
      try {
        if (!device().fault || task->runs_after_fault()) task->run(execution);
      } catch (const std::bad_alloc&) {
        device().raise(CUDA_ERROR_OUT_OF_MEMORY, "the host ran out of memory while running device work");
      }
      progress().pending_tasks.erase(head.sequence);
    }
    retire();
  }
  busy_ = false;
}

void Stream::retire() {
  const Operation operation = std::move(queue_.front().operation);
  queue_.pop_front();
  if (operation.finish) operation.finish();
  counted_ -= operation.counted;
  Timeline& line = timeline();
  ++line.completed;
  while (!line.blocked.empty() && line.blocked.begin()->first <= line.completed) {
    hand_to_worker(std::move(line.blocked.extract(line.blocked.begin()).mapped()));
  }
  if (line.completed >= line.wake_host_at) {
    line.wake_host_at = std::numeric_limits<std::uint64_t>::max();
    progress().changed.notify_all();
  }
}

std::shared_ptr<Stream> stream_of(CUstream handle) {
  if (!handle) handle = null_stream_is_per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY) return context_of()->legacy;
  return handle == CU_STREAM_PER_THREAD ? per_thread_stream(context_of()) : lookup<Stream>(handle);
}

std::shared_ptr<Stream> working_stream(CUstream handle) {
  auto stream = stream_of(handle);
  if (!stream->context->legacy) fail(CUDA_ERROR_CONTEXT_IS_DESTROYED);
  stream->device().check();
  return stream;
}

void submit(Stream& stream, TaskPtr task) {
  if (captures(stream)) return capture_task(stream, std::move(task));
  stream.admit();
  stream.enqueue({.task = std::move(task), .counted = true});
}

void await(const Stamp& stamp) {
  while (!stamp.completed()) {
    stamp.timeline->wake_host_at = std::min(stamp.timeline->wake_host_at, stamp.tick);
    progress().changed.wait(driver_lock());
  }
}

void synchronize(Device& device, const std::vector<Clock>& clocks) {
  for (const Clock& clock : clocks) await(clock.own);
  for (const Clock& clock : clocks) clock.observe();
  device.reveal_fault();
}

void synchronize(Stream& stream) {
  std::vector<Clock> clocks =
      stream.role == Stream::Role::legacy ? stream.implicit_predecessors() : std::vector<Clock>{};
  clocks.push_back(stream.clock());
  synchronize(stream.device(), clocks);
}

std::vector<Clock> outstanding_work(Device& device, const Context* context) {
  sweep(device);
  std::vector<Clock> clocks;
  for (const auto& [id, stream] : device.unobserved) {
    if (!context || stream->context->is_within(*context)) clocks.push_back(stream->clock());
  }
  return clocks;
}

std::vector<Clock> stall(Device& device) {
  std::vector<Clock> clocks = outstanding_work(device);
  ++device.stalls;
  for (const Clock& clock : clocks) await(clock.own);
  --device.stalls;
  progress().changed.notify_all();
  return clocks;
}

void stall_and_observe(Device& device) {
  for (const Clock& clock : stall(device)) clock.observe();
}

std::uint64_t oldest_pending_task() {
  const std::set<std::uint64_t>& pending = progress().pending_tasks;
  return pending.empty() ? std::numeric_limits<std::uint64_t>::max() : *pending.begin();
}

bool has_pending_task(std::uint64_t after, std::uint64_t before) {
  const auto first = progress().pending_tasks.upper_bound(after);
  return first != progress().pending_tasks.end() && *first < before;
}

}  // namespace sim
