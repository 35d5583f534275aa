#include "ptx/scheduler.hpp"

#include <algorithm>
#include <cfenv>
#include <thread>

#include "ptx/monitor.hpp"

namespace sim::ptx {
namespace {

constexpr std::uint64_t kTurnSteps = 4096;
constexpr std::uint64_t kMaxResidentThreads = std::uint64_t{kProcessors} * 2048;
constexpr std::uint64_t kRoundsBeforeGrowth = 4096;
constexpr std::uint64_t kIdleStepsBeforeSleep = 2048;
constexpr std::chrono::microseconds kIdleSleep{100};
constexpr std::byte kUninitialized{0xCD};

std::string format(const Dim3& index) {
  return std::string("(") + std::to_string(index[0]) + ", " + std::to_string(index[1]) + ", " +
         std::to_string(index[2]) + ")";
}

// The host thread may have inherited a rounding mode, flushing to zero or traps.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

class Scheduler {
 public:
  Scheduler(const Program& program, const Launch& launch, Machine& machine)
      : context_{program, program.kernels.at(launch.kernel), launch, machine},
        info_(program.kernel_infos[launch.kernel]) {
    Dim3& shape = context_.cluster_shape;
    shape = volume(launch.cluster) != 0 ? launch.cluster : info_.required_cluster;
    if (volume(shape) == 0) shape = {1, 1, 1};
    for (std::size_t axis = 0; axis < 3; ++axis) clusters_[axis] = launch.grid[axis] / shape[axis];
    if (machine.checked_work) context_.monitor = &monitor_.emplace(context_, *machine.checked_work);
  }

  std::optional<Fault> run() {
    if (const char* problem = check_launch()) {
      return Fault{Fault::Kind::illegal_instruction,
                   "kernel '" + info_.name + "' was launched with " + problem};
    }
    try {
      run_rounds();
      return std::nullopt;
    } catch (const Stop& reason) {
      const Warp& warp = *context_.warp;
      const Dim3 thread = unflatten(warp.index * kWarpSize + reason.lane, context_.launch.block);
      return Fault{reason.kind,
                   std::string(reason.what()) + ", at " +
                       name_thread(context_.program, context_.instruction().line, warp.block->index, thread)};
    }
  }

 private:
  const char* check_launch() const {
    const Launch& launch = context_.launch;
    if (launch.parameters.size() < info_.parameter_bytes) return "too few bytes of parameters";
    if (launch.variables.size() < context_.program.variables.size()) return "too few addresses of variables";
    if (volume(launch.block) == 0 || volume(launch.block) > 1024) return "a block of an impossible size";
    if (launch.dynamic_shared_bytes > kMaxShared) return "too much shared memory";
    if (volume(context_.cluster_shape) > 16) return "too large a cluster";
    if (volume(clusters_) * volume(context_.cluster_shape) != volume(launch.grid)) {
      return "a grid that is no multiple of its cluster";
    }
    return nullptr;
  }

  // One cluster runs at a time, which keeps its state in the cache. More are admitted only when those that
  // run seem to wait, since they may wait for a block that hasn't started.
  void run_rounds() {
    const std::uint64_t total = volume(clusters_);
    const std::uint64_t cluster_threads =
        volume(context_.cluster_shape) * align_up(volume(context_.launch.block), 2 * kWarpSize);
    const std::uint64_t capacity = kMaxResidentThreads / cluster_threads;
    std::uint64_t wanted = context_.launch.cooperative ? total : 1;
    std::uint64_t idle_steps = 0;
    std::uint64_t rounds = 0;  // With polls, since a cluster last started.
    Word previous = 0;
    while (started_ < total || !resident_.empty()) {
      for (; started_ < total && resident_.size() < wanted; rounds = 0)
        start(*resident_.emplace_back(new_cluster()));
      const std::uint64_t first_step = context_.steps;
      context_.observations = 0;
      for (auto& cluster : resident_) {
        run_cluster(*cluster);
        if (cluster->live_threads == 0) spare_.push_back(std::move(cluster));
      }
      const bool finished = std::erase(resident_, nullptr) != 0;
      const bool polled = !finished && context_.observations != 0;
      const bool idle = polled && context_.observations == previous;
      previous = context_.observations;
      if (idle || (polled && ++rounds % kRoundsBeforeGrowth == 0))
        wanted = std::max(wanted, std::min(wanted * 2, capacity));
      idle_steps = idle ? idle_steps + context_.steps - first_step : 0;
      if (idle_steps > kIdleStepsBeforeSleep) {
        let_others_run(kIdleSleep);
        idle_steps = 0;
      }
    }
  }

  void let_others_run(std::chrono::microseconds sleep) const {
    Work* work = context_.machine.checked_work;
    if (work) work->pause();
    std::this_thread::sleep_for(sleep);
    if (work) work->resume();
  }

  std::unique_ptr<Cluster> new_cluster() {
    if (spare_.empty()) return std::make_unique<Cluster>();
    std::unique_ptr<Cluster> cluster = std::move(spare_.back());
    spare_.pop_back();
    return cluster;
  }

  void start(Cluster& cluster) {
    const Dim3& shape = context_.cluster_shape;
    const auto threads = static_cast<std::uint32_t>(volume(context_.launch.block));
    cluster.index = unflatten(started_++, clusters_);
    cluster.blocks.resize(volume(shape));
    cluster.live_threads = threads * cluster.blocks.size();
    cluster.arrived_threads = 0;
    for (std::uint32_t rank = 0; rank < cluster.blocks.size(); ++rank) {
      Block& block = cluster.blocks[rank];
      block.cluster = &cluster;
      block.rank = rank;
      block.index = unflatten(rank, shape);
      for (std::size_t axis = 0; axis < 3; ++axis) block.index[axis] += cluster.index[axis] * shape[axis];
      block.shared.assign(context_.kernel.dynamic_shared + context_.launch.dynamic_shared_bytes,
                          kUninitialized);
      block.barriers = {};
      block.live_warps = (threads + kWarpSize - 1) / kWarpSize;
      block.warps.resize(block.live_warps);
      for (std::uint32_t index = 0; index < block.live_warps; ++index) {
        Warp& warp = block.warps[index];
        warp.block = &block;
        warp.index = index;
        warp.live = low_bits(std::min(kWarpSize, threads - index * kWarpSize));
        warp.cluster_arrived = 0;
        warp.started = false;
      }
      if (monitor_) monitor_->start(block);
    }
  }

  void run_cluster(Cluster& cluster) {
    const std::uint64_t first_step = context_.steps;
    for (Block& block : cluster.blocks) {
      for (Warp& warp : block.warps) {
        if (warp.live != 0) run_warp(warp);
      }
    }
    if (context_.steps == first_step) report_deadlock(cluster);
  }

  void report_deadlock(Cluster& cluster) {
    for (Block& block : cluster.blocks) {
      for (Warp& warp : block.warps) {
        if (warp.paths.empty()) continue;
        const Path& path = warp.paths.front();
        context_.warp = &warp;
        context_.frame = path.frame;
        context_.pc = path.pc;
        stop(Fault::Kind::deadlock, *Each{path.lanes},
             path.state == Path::collective ? "deadlock: lanes of the member mask never arrive"
                                            : "deadlock: threads never arrive at a barrier");
      }
    }
  }

  void run_warp(Warp& warp) {
    context_.warp = &warp;
    if (!warp.started)
      push_frame(context_, context_.program.functions[context_.kernel.function], nullptr, warp.live);
    warp.started = true;
    warp.wake(Path::yielded);
    context_.polled = false;
    context_.turn_ends = context_.steps + kTurnSteps;
    while (const std::optional<Path> path = warp.take_ready()) {
      if (context_.steps >= next_check_) {
        next_check_ = context_.steps + kTurnSteps;
        context_.frame = path->frame;
        context_.pc = path->pc + 1;
        if (monitor_) let_others_run({});
        if (context_.machine.cancelled()) stop(Fault::Kind::cancelled, *Each{path->lanes}, "cancelled");
      }
      run_path(warp, *path);
    }
  }

  Lanes enabled(const Instruction& in, Lanes lanes) const {
    if (!in.guard) return lanes;
    const Word* guard = context_.read(*in.guard);
    Lanes set = 0;
    for (unsigned lane : Each{lanes}) set |= static_cast<Lanes>(guard[lane] & 1) << lane;
    return in.guard_negated ? lanes & ~set : set;
  }

  // Runs until the path branches or waits, or until it catches up with another.
  void run_path(Warp& warp, const Path& path) {
    std::uint32_t meeting = UINT32_MAX;
    for (const Path& other : warp.paths) {
      if (other.frame == path.frame && other.state == Path::ready) meeting = std::min(meeting, other.pc);
    }
    const Instruction* code = path.frame->function->code.data();
    context_.frame = path.frame;
    for (context_.pc = path.pc; context_.pc != meeting;) {
      const Instruction& in = code[context_.pc++];
      ++context_.steps;
      const Lanes lanes = enabled(in, path.lanes);
      if (!path.frame->origins.empty()) [[unlikely]]
        monitor_->undefined.follow(in, path.lanes, lanes);
      if (lanes == 0) continue;
      if (in.diverts) {
        context_.proceed(path.lanes & ~lanes, Path::ready);
        return in.run(context_, in, lanes);
      }
      in.run(context_, in, lanes);
    }
    context_.proceed(path.lanes, Path::ready);
  }

  Context context_;
  std::optional<Monitor> monitor_;
  const KernelInfo& info_;
  Dim3 clusters_{};
  std::uint64_t started_ = 0;
  std::uint64_t next_check_ = kTurnSteps;
  std::vector<std::unique_ptr<Cluster>> resident_;
  std::vector<std::unique_ptr<Cluster>> spare_;
};

}  // namespace

void stop(Fault::Kind kind, unsigned lane, std::string_view message) {
  throw Stop(kind, lane, std::string(message));
}

std::string name_thread(const Program& program, std::uint32_t line, const Dim3& block, const Dim3& thread) {
  const std::string source = program.source_lines.at(line);
  return source + (source.empty() ? "" : ", ") + "PTX line " + std::to_string(line) + ", block " +
         format(block) + ", thread " + format(thread);
}

std::optional<Fault> run_grid(const Program& program, const Launch& launch, Machine& machine) {
  const DefaultFloatEnvironment environment;
  return Scheduler(program, launch, machine).run();
}

}  // namespace sim::ptx
