#include "driver/graph/executable.hpp"

#include <algorithm>

#include "driver/graph/capture.hpp"
#include "driver/graph/memory.hpp"
#include "driver/memory/allocation.hpp"
#include "driver/queue/context.hpp"
#include "driver/queue/event.hpp"

namespace sim {
namespace {

// The race checks see only what is on different lanes, and are worth the threads that more lanes may take.
std::size_t max_lanes() { return settings().check_races ? 128 : 8; }

// Spreads a launch over the stream and its branches, so that nodes which the graph leaves unordered run at
// once, and are unordered for the checker too. Beyond max_lanes() they share.
class Lanes {
 public:
  Lanes(Stream& stream, std::size_t steps)
      : stream_(stream), start_(stream.clock()), lane_of_(steps), clocks_(steps) {}

  Stream& begin(std::size_t step, const std::vector<std::size_t>& after) {
    const auto is_last = [&](std::size_t back) { return last_[lane_of_[step - back]] == step - back; };
    const auto continued = std::find_if(after.begin(), after.end(), is_last);
    const std::size_t lane = continued != after.end() ? lane_of_[step - *continued] : opened_++ % max_lanes();
    lane_of_[step] = lane;
    last_[lane] = step;
    Stream& stream = stream_at(lane);
    stream.follow(start_);
    for (const std::size_t back : after) stream.follow(clocks_[step - back]);
    return stream;
  }

  void end(std::size_t step) { clocks_[step] = stream_at(lane_of_[step]).clock(); }

  void join() {
    for (std::size_t lane = 1; lane < std::min(opened_, max_lanes()); ++lane)
      stream_.follow(stream_at(lane).clock());
  }

 private:
  Stream& stream_at(std::size_t lane) {
    if (lane == 0) return stream_;
    if (lane > stream_.branches.size()) {
      stream_.branches.push_back(
          std::make_shared<Stream>(stream_.context, Stream::Role::branch, CU_STREAM_NON_BLOCKING));
      stream_.branches.back()->timeline().name = text("graph branch ", lane, " of ", stream_.timeline().name);
    }
    return *stream_.branches[lane - 1];
  }

  Stream& stream_;
  Clock start_;
  std::vector<std::size_t> lane_of_;
  std::vector<Clock> clocks_;
  std::vector<std::size_t> last_ = std::vector<std::size_t>(max_lanes());
  std::size_t opened_ = 0;
};

CUgraphExec instantiate(CUgraph handle, cuuint64_t flags) {
  const auto graph = lookup<Graph>(handle);
  const auto executable = std::make_shared<Executable>();
  executable->owner = &working_context()->root();
  forbid_unless_relaxed();
  require(flags < 2 * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY, "unknown flags");
  require(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) ||
              !(flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH),
          "a graph for device launch cannot free its memory");
  require(!graph->is_unique() || graph->executable.expired(),
          "a graph with allocations or conditionals has one executable at a time", CUDA_ERROR_NOT_SUPPORTED);
  executable->plan = plan_of(*graph);
  executable->flags = flags & ~cuuint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
  executable->adopt(*graph, false);
  for (std::size_t i = 0; i < executable->plan.size(); ++i)
    executable->step_of[executable->plan[i].node_id] = i;
  graph->executable = executable;
  return publish(executable);
}

}  // namespace

void Executable::adopt(const Graph& graph, bool keep) {
  const auto holdings = std::make_shared<Holdings>();
  if (keep) {
    holdings->references = holdings_->references;
  } else {
    conditions_ = std::make_shared<Conditions>();
    resets_ = std::make_shared<Conditions>();
  }
  for (const Graph* member : family_of(graph)) {
    holdings->references.insert(member->references.begin(), member->references.end());
    for (const auto& condition : member->conditions) {
      conditions_->try_emplace(condition->handle);
      if (condition->reset_to) (*resets_)[condition->handle] = *condition->reset_to;
    }
  }
  holdings_ = holdings;
}

// Whatever can refuse a launch does so here, before any of it is enqueued.
void Executable::prepare() const {
  std::unordered_map<CUdeviceptr, const AllocateTask*> own;
  std::array<std::size_t, max_devices> bytes{};
  std::array<std::size_t, max_devices> peak{};
  const bool frees_first = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
  for (const Step& step : plan) {
    if (const auto* allocate = dynamic_cast<const AllocateTask*>(step.task.get())) {
      const bool live = live_allocation_at(allocate->address) != nullptr;
      require(!live || frees_first, "an allocation from the graph's last launch has not been freed");
      if (live) continue;
      const int device = allocate->properties.location.id;
      own[allocate->address] = allocate;
      peak[device] = std::max(peak[device], bytes[device] += allocate->size);
    } else if (const auto* free = dynamic_cast<const FreeTask*>(step.task.get())) {
      if (const auto found = own.find(free->address); found != own.end()) {
        bytes[found->second->properties.location.id] -= found->second->size;
      } else {
        allocation_to_free(free->address);
      }
    } else if (const auto* event = dynamic_cast<const EventTask*>(step.task.get());
               event && !event->event->handle) {
      report_and_fail(CUDA_ERROR_INVALID_HANDLE,
                      text("dead handle: a graph was launched whose node uses event ", event->summary(),
                           ", which has been destroyed"));
    }
  }
  for (int device = 0; device < max_devices; ++device) {
    if (peak[device]) reserve_graph_memory(device, peak[device]);
  }
}

void Executable::enqueue(std::size_t index, Stream& stream) {
  const Step& step = plan[index];
  TaskPtr task;
  switch (step.type) {
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return record(*static_cast<const EventTask&>(*step.task).event, stream);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return wait_for(stream, *static_cast<const EventTask&>(*step.task).event);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return free_allocation(allocation_to_free(static_cast<const FreeTask&>(*step.task).address), &stream);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: {
      const auto& allocate = static_cast<const AllocateTask&>(*step.task);
      if (const auto earlier = live_allocation_at(allocate.address)) free_allocation(earlier, &stream);
      allocate.allocate(stream);
      break;
    }
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: {
      TaskPtr& cached = conditionals[index];
      if (!cached) cached = make_conditional_task({&step, &step + step.distance});
      task = cached;
      break;
    }
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY: break;
    default: task = step.enabled ? step.task : nullptr;
  }
  stream.enqueue({.task = std::move(task), .conditions = conditions_});
}

void Executable::launch(Stream& stream) {
  prepare();
  stream.follow(last_launch_);
  stream.enqueue({.finish = [conditions = conditions_, resets = resets_] {
    for (const auto& [handle, value] : *resets) (*conditions)[handle] = value;
  }});
  Lanes lanes(stream, plan.size());
  for (std::size_t i = 0; i < plan.size();
       i += plan[i].type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? plan[i].distance : 1) {
    enqueue(i, lanes.begin(i, plan[i].after));
    lanes.end(i);
  }
  lanes.join();
  holdings_->last_launch = last_launch_ = stream.enqueue({.finish = [held = holdings_] {}, .counted = true});
}

}  // namespace sim

using namespace sim;

CUresult cuGraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph, unsigned long long flags) {
  return api([&] {
    auto& result = arg(handle);
    require(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD), "uploading needs cuGraphInstantiateWithParams");
    result = instantiate(graph, flags);
  });
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* handle, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  return api([&] {
    auto& result = arg(handle);
    arg(params).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    params->hErrNode_out = nullptr;
    if (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) working_stream(params->hUploadStream);
    try {
      result = instantiate(graph, params->flags);
    } catch (const Refusal& refusal) {
      params->result_out = refusal.result;
      params->hErrNode_out = refusal.node;
      throw;
    }
    params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  });
}

CUresult cuGraphExecGetFlags(CUgraphExec handle, cuuint64_t* flags) {
  return api([&] { arg(flags) = lookup<Executable>(handle)->flags; });
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
  return api([&] {
    lookup<Executable>(handle);
    forbid_if_capturing(*working_stream(stream));
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
  return api([&] {
    const auto executable = lookup<Executable>(handle);
    const auto stream = working_stream(stream_handle);
    forbid_if_capturing(*stream);
    stream->admit();
    executable->launch(*stream);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return api([&] {
    const auto executable = lookup<Executable>(handle);
    forbid_unless_relaxed();
    close_handle(executable->handle);
  });
}
