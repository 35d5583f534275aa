// The race checks within one launch. Instructions tell the monitor what the running warp does, and the
// monitor ends the launch at its first finding.
#pragma once

#include "ptx/context.hpp"
#include "ptx/history.hpp"
#include "ptx/undefined.hpp"

namespace sim::ptx {

// What the monitor knows of one resident block.
struct BlockChecks {
  // An asynchronous copy into shared memory that nobody has waited for.
  struct Copy {
    BlockChecks* target;
    BlockChecks* issuer;
    std::uint64_t thread;
    Shadow::Range range;
    std::uint32_t group;    // How many groups its thread had committed before it.
    bool attached = false;  // Whether an mbarrier has it too.
  };
  struct ThreadCopies {
    std::vector<Copy> pending;
    std::uint32_t groups = 0;
  };
  // A flag or an mbarrier.
  struct Signal {
    VectorClock clock;
    std::vector<Copy> copies;
  };
  struct Arrivals {
    VectorClock clock;
    const Instruction* instruction = nullptr;  // Where the first warp waits, if all must wait there.
    Record first;
  };
  struct Store {
    std::array<Lanes, kBlockStride / kWarpSize> lanes{};  // Those that have run it, by warp.
    Record skipped_barrier;  // Set if they had all exited by a barrier that the others came to.
    std::uint64_t skipper = 0;
  };

  History history;
  Shadow shared;
  std::map<Word, Origin> undefined;  // The places in shared memory where undefined values were stored.
  std::unordered_map<Word, Signal> signals;
  std::unordered_map<std::uint64_t, ThreadCopies> copies;  // By thread.
  std::unordered_map<const Instruction*, Store> stores;
  std::array<Arrivals, 16> barriers;
  // A cluster's first block holds these, for the current phase of the cluster's barrier and for the last.
  VectorClock cluster_arrivals, cluster_phase;
};

class Monitor final : ThreadOrder {
 public:
  Monitor(Context& context, Work& work) : undefined(context, work), context_(context), work_(work) {}

  void start(Block& block);

  // Each follows the translation of its address, and comes before the access. A load returns true if it is a
  // plain read of a defined value, by a thread that only the block's barriers order.
  bool load(const Instruction& in, bool strong, Word address, unsigned lane);
  void store(const Instruction& in, bool strong, Word address, unsigned lane, const std::byte* place);
  void read(Space space, Word address, std::size_t size, unsigned lane);
  // `new_value` may be null, and `place` is where the memory is.
  void write(Space space, Word address, std::size_t size, unsigned lane, const std::byte* place,
             const std::byte* new_value);
  void atomic(AccessKind kind, Space space, Word address, std::size_t size, unsigned lane, bool acquires);

  // Once for each store instruction.
  void begin_store(const Instruction& in, Lanes lanes);
  void fence(Lanes lanes) { history().fence(*context_.warp, lanes); }
  void synchronize_lanes(Lanes lanes) { history().synchronize_lanes(*context_.warp, lanes); }

  // The whole running warp is at a barrier. `partial` is for one that some warps may not wait at.
  void arrive(std::size_t id, bool partial);
  // Comes before the waiting warps are woken.
  void open_barrier(std::size_t id);
  void arrive_in_cluster(Lanes lanes);
  void open_cluster_barrier();
  void pass_cluster_barrier(const Warp& warp, Lanes lanes);

  // The addresses are in shared memory. Without an mbarrier, a copy joins the thread's next group.
  void copy_to_shared(Word address, std::size_t size, unsigned lane, const std::byte* place,
                      const std::byte* new_value, std::optional<Word> mbarrier = {});
  void commit_copies(unsigned lane);
  // Completes all but the thread's `kept` latest groups.
  void wait_for_copies(unsigned lane, Word kept);
  // Lets the mbarrier's waiters follow the thread's copies.
  void attach_copies(Word mbarrier, unsigned lane);
  void arrive_at_mbarrier(Word mbarrier, unsigned lane);
  void pass_mbarrier(Word mbarrier, unsigned lane);

  UndefinedValues undefined;

 private:
  struct Target {
    Shadow* shadow;  // Null for memory that is one thread's, or that cannot change.
    Word address;
    BlockChecks* block = nullptr;  // Null outside shared memory.
  };

  bool follows_otherwise(const Record& earlier) const override;
  BlockChecks& checks() const { return *context_.warp->block->checks; }
  History& history() const { return checks().history; }
  Record record(unsigned lane, AccessKind kind = AccessKind::read) const;
  Target target_of(Space space, Word address, bool write);
  BlockChecks::Signal& signal_at(const Target& target);
  // Both return false where they have let a read of unwritten shared memory pass.
  bool check(const Target& target, const CheckedAccess& access, unsigned lane);
  bool check_strong(const Target& target, AccessKind kind, std::size_t size, unsigned lane, bool acquires);
  void note_skippers(const Block& block, const Path& waiting, const Record& waiter);
  [[noreturn]] void report_divergence(const Record& waiter, std::string_view deed, const Record& other);

  Context& context_;
  Work& work_;
  std::unordered_map<const Block*, std::unique_ptr<BlockChecks>> blocks_;
  std::unordered_map<Word, BlockChecks::Signal> signals_;  // In global memory.
  Shadow workspace_{kWorkspaceWindow, sizeof(Context::workspace), true};
};

}  // namespace sim::ptx
