#include "driver/queue/event.hpp"

#include "driver/graph/capture.hpp"
#include "driver/memory/pool.hpp"
#include "driver/queue/context.hpp"
#include "driver/queue/shared_event.hpp"

namespace sim {
namespace {

std::shared_ptr<Event> event_to_watch(CUevent handle) {
  auto event = lookup<Event>(handle);
  event->device.check();
  if (event->capture) refuse_captured(*event);
  return event;
}

void synchronize(Event& event) {
  const Clock clock = event.clock;
  if (const auto shared = event.shared) shared->await(shared->last_record(), event.device);
  synchronize(event.device, {clock});
}

}  // namespace

Event::Event(Context& context, unsigned flags) : device(context.device), flags(flags) {
  owner = &context.root();
}

void record(Event& event, Stream& stream) {
  event.capture.reset();
  event.frontier.clear();
  Operation operation;
  if (event.shared) {
    operation.finish = [shared = event.shared, record = event.shared->begin_record()] {
      shared->end_record(record);
    };
  } else if (!(event.flags & CU_EVENT_DISABLE_TIMING)) {
    event.time = std::make_shared<Event::Time>();
    operation.finish = [time = event.time] { *time = std::chrono::steady_clock::now(); };
  }
  event.clock = stream.enqueue(std::move(operation));
}

void wait_for(Stream& stream, const Event& event) {
  stream.follow(event.clock);
  stream.enqueue({.task = event.shared ? make_shared_event_wait(event.shared) : nullptr});
}

void record_or_capture(const std::shared_ptr<Event>& event, Stream& stream, unsigned flags) {
  require(flags <= CU_EVENT_RECORD_EXTERNAL, "unknown flags");
  require(event->owner == &stream.context->root(), "the event and the stream belong to different contexts",
          CUDA_ERROR_INVALID_HANDLE);
  if (!captures(stream)) {
    require(!flags, "an external record needs a capture", CUDA_ERROR_ILLEGAL_STATE);
    record(*event, stream);
  } else if (flags) {
    capture_task(stream, std::make_shared<EventTask>(event, true));
  } else {
    event->capture = stream.capture;
    event->frontier = stream.frontier;
  }
}

CUgraphNodeParams EventTask::describe() const {
  CUgraphNodeParams params{.type = records ? CU_GRAPH_NODE_TYPE_EVENT_RECORD : CU_GRAPH_NODE_TYPE_WAIT_EVENT};
  (records ? params.eventRecord.event : params.eventWait.event) = handle_as<CUevent>(handle_);
  return params;
}

}  // namespace sim

using namespace sim;

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return api([&] {
    auto& result = arg(handle);
    const auto event = std::make_shared<Event>(*working_context(), flags);
    require(flags < 2 * CU_EVENT_INTERPROCESS, "unknown event flags");
    if (flags & CU_EVENT_INTERPROCESS) {
      require(flags & CU_EVENT_DISABLE_TIMING, "an interprocess event cannot have timing");
      event->shared = std::make_shared<SharedEvent>();
    }
    result = publish(event);
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return api([&] {
    const auto event = lookup<Event>(handle);
    event->device.check();
    close_handle(event->handle);
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return api([&] { record_or_capture(lookup<Event>(event), *working_stream(stream), flags); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return api([&] { record_or_capture(lookup<Event>(event), *working_stream(stream), 0); });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return api([&] {
    const auto stream = working_stream(stream_handle);
    const auto event = lookup<Event>(event_handle);
    require(flags <= CU_EVENT_WAIT_EXTERNAL, "unknown flags");
    if (flags) {
      require(captures(*stream), "an external wait needs a capture", CUDA_ERROR_ILLEGAL_STATE);
      capture_task(*stream, std::make_shared<EventTask>(event, false));
    } else if (event->capture || captures(*stream)) {
      capture_wait(*stream, *event);
    } else {
      wait_for(*stream, *event);
    }
  });
}

CUresult cuEventQuery(CUevent handle) {
  return api([&] {
    const auto event = event_to_watch(handle);
    forbid_unless_relaxed();
    event->device.reveal_fault();
    const SharedEvent* shared = event->shared.get();
    if (!event->clock.own.completed() || (shared && !shared->has_ended(shared->last_record()))) {
      return CUDA_ERROR_NOT_READY;
    }
    event->clock.observe();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return api([&] {
    const auto event = event_to_watch(handle);
    forbid_unless_relaxed();
    synchronize(*event);
    trim_pools_to_threshold();
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return api([&] {
    const auto start = event_to_watch(start_handle);
    const auto end = event_to_watch(end_handle);
    require(start->time && end->time, "both events need timing and a record", CUDA_ERROR_INVALID_HANDLE);
    require(start->owner == end->owner, "the events belong to different contexts", CUDA_ERROR_INVALID_HANDLE);
    if (!start->clock.own.completed() || !end->clock.own.completed()) return CUDA_ERROR_NOT_READY;
    synchronize(end->device, {start->clock, end->clock});
    arg(milliseconds) = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return CUDA_SUCCESS;
  });
}
