// What the race checks remember about memory: which bytes were written, and the accesses that a later one
// could race with. Kernels, copies and fills all go through it, one at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace sim::ptx {

// A strong access is one that is meant to meet others: volatile, ordered or atomic.
enum class AccessKind : std::uint8_t { read, strong_read, write, strong_write, update, compare_exchange };

// Every thread of every launch has a number of its own, and each block takes this many.
inline constexpr std::uint64_t kBlockStride = 1024;
// The time of a write that an asynchronous copy has begun, and that nobody has waited for.
inline constexpr std::uint32_t kInFlight = UINT32_MAX;

struct Record {
  std::uint64_t thread = 0;  // Zero where there is no access.
  std::uint32_t time = 0;    // How often threads of its block had synchronized by then.
  std::uint32_t line : 23 = 0;
  std::uint32_t repeated : 1 = 0;  // Whether another thread of the launch wrote the same value.
  AccessKind kind = AccessKind::read;
};

struct Finding {
  std::uint64_t address = 0;
  Record earlier;  // Without a thread for a read of what was never written.
};

// One launch, copy or fill, as the driver knows it.
class Work {
 public:
  virtual ~Work() = default;
  bool owns(std::uint64_t thread) const { return thread - first_thread < threads; }

  // Whether this work is ordered after the other work that `thread` belongs to.
  bool follows(std::uint64_t thread) {
    if (!latest_.covers(thread)) latest_ = verdict_for(thread);
    return latest_.follows;
  }
  // Orders this work after other work, whose `thread` wrote a flag that this one has read.
  void acquire(std::uint64_t thread);
  // The work, the place in the code and the thread.
  virtual std::string name_thread(const Record& record) = 0;
  virtual void report(const std::string& finding) = 0;
  // `place` names the memory, and is empty for memory that the driver allocated.
  virtual void report(const Finding& finding, const Record& access, const std::string& place) = 0;
  // Other work runs only between these two.
  virtual void pause() = 0;
  virtual void resume() = 0;

  std::uint64_t first_thread = 0;  // A multiple of kBlockStride.
  std::uint64_t threads = 0;

 protected:
  // The answer of follows() for a range of threads.
  struct Verdict {
    bool covers(std::uint64_t thread) const { return thread - first_thread < threads; }

    std::uint64_t first_thread = 0;
    std::uint64_t threads = 0;
    bool follows = false;
  };

 private:
  // The range holds `thread`. Of any earlier verdict's range it holds all or nothing.
  virtual Verdict judge(std::uint64_t thread) = 0;
  // The driver's part of acquire().
  virtual void order_after(std::uint64_t thread) = 0;
  Verdict verdict_for(std::uint64_t thread);

  Verdict latest_;
  std::vector<Verdict> verdicts_;  // In order, and no two overlap.
};

// Knows which threads of a launch have synchronized with the one that is making an access.
class ThreadOrder {
 public:
  virtual ~ThreadOrder() = default;
  bool follows(const Record& earlier) const {
    if ((earlier.thread ^ position.thread) < kBlockStride && earlier.time < position.last_barrier)
      return true;
    if (earlier.thread == position.thread) return earlier.time != kInFlight;
    return position.has_other_order && follows_otherwise(earlier);
  }

  // What settles most cases.
  struct Position {
    std::uint64_t thread = 0;
    std::uint32_t last_barrier = 0;  // When all of its block's living threads last met.
    bool has_other_order = false;    // Whether anything else may order it after another thread.
  };
  Position position;

 private:
  virtual bool follows_otherwise(const Record& earlier) const = 0;
};

struct CheckedAccess {
  Work& work;
  const ThreadOrder* order;  // Null for work that has one thread.
  Record record;
  std::uint64_t address;
  std::size_t size;
  // For a plain write whose value is known: what the memory holds, and what it is about to hold.
  const std::byte* old_value = nullptr;
  const std::byte* new_value = nullptr;
  bool needs_value = false;  // Whether it is wrong where none of the bytes was ever written.
  bool acquires = false;     // Whether the thread can act on what a strong access read.
  // Whether it is an atomic that acquires what others released here, and so follows their atomics too.
  bool takes_over = false;
};

class Shadow {
 public:
  // `written` is for memory that may be written unseen.
  Shadow(std::uint64_t begin, std::size_t size, bool written)
      : begin_(begin), size_(size), written_(written) {}

  // Checks an access against the earlier ones, and then remembers it.
  std::optional<Finding> access(const CheckedAccess& access);
  // Gives a thread's writes in a range that are in flight the time at which they arrived.
  void complete(std::uint64_t address, std::size_t size, std::uint64_t thread, std::uint32_t time);

  struct Range {
    std::uint64_t address;
    std::size_t size;
  };
  // A copy uses these two to pass on what was never written.
  std::vector<Range> unwritten(Range range);
  void mark_unwritten(Range range);

  // Room for one record of each cell of a page.
  struct Layer {
    std::vector<Record> records;
    unsigned kinds = 0;             // A bit for each kind of access that it has held.
    std::uint64_t last_thread = 0;  // That of its latest record.
  };

 private:
  // A page is one cell at first, and its cells shrink to the narrowest access that it has met.
  struct Page {
    // The layers that an access has to look at, which are the first ones.
    std::span<Layer> layers_for(const CheckedAccess& access);
    void choose_layers(Work& work, unsigned kinds);
    Layer& add_layer();

    unsigned shift = 0;                 // A cell has 1 << shift bytes.
    std::vector<std::uint8_t> written;  // For each cell.
    std::vector<Layer> layers;
    // The result of the latest choose_layers(), its work's first thread and its kinds.
    std::size_t chosen = 0;
    std::uint64_t chosen_for = 0;
    unsigned chosen_kinds = 0;
  };

  Page& page_for(std::size_t offset, std::size_t size);
  template <class Action>
  void for_each_cell(Range range, Action action);

  std::uint64_t begin_;
  std::size_t size_;
  bool written_;
  std::unordered_map<std::size_t, Page> pages_;
  std::size_t last_index_ = SIZE_MAX;
  Page* last_page_ = nullptr;
};

}  // namespace sim::ptx
