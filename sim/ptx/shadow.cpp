#include "ptx/shadow.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sim::ptx {
namespace {

using enum AccessKind;
using Layer = Shadow::Layer;
using Layers = std::span<Layer>;

constexpr unsigned kPageShift = 12;
constexpr std::size_t kPageSize = std::size_t{1} << kPageShift;
// A page with no more layers than this has them all looked at.
constexpr std::size_t kFewLayers = 4;

constexpr unsigned bit(AccessKind kind) { return 1U << static_cast<unsigned>(kind); }
constexpr unsigned kStrongWrites = bit(strong_write) | bit(update) | bit(compare_exchange);

// The kinds that `kind` races with. A loop around a compare-and-swap starts from a plain read, by custom.
constexpr unsigned rivals(AccessKind kind) {
  switch (kind) {
    case read: return bit(write) | bit(strong_write) | bit(update);
    case write: return bit(write) | bit(read) | bit(strong_read) | kStrongWrites;
    case strong_write:
    case update: return bit(write) | bit(read);
    default: return bit(write);
  }
}

// Whether everything that would race with `earlier` also races with a `later` access that follows it. A
// strong write is kept until another replaces it, since those who read the flag need to know its writer.
constexpr bool replaces(AccessKind later, AccessKind earlier) {
  return (rivals(earlier) & ~rivals(later)) == 0 &&
         ((bit(earlier) & kStrongWrites) == 0 || (bit(later) & kStrongWrites) != 0);
}

inline bool follows(const CheckedAccess& access, const Record& earlier) {
  if (!access.work.owns(earlier.thread)) return access.work.follows(earlier.thread);
  return !access.order || access.order->follows(earlier);
}

// A fence covers only what came before it, and not the atomic after it. Yet the block that counts itself last
// may reset the counter with a plain write.
inline bool takes_over(const CheckedAccess& access, const Record& earlier) {
  return access.takes_over && (bit(earlier.kind) & kStrongWrites) != 0 && access.work.owns(earlier.thread);
}

// Zero within a warp, one within a block, and otherwise two.
int distance(const Record& a, const Record& b) {
  const std::uint64_t difference = a.thread ^ b.thread;
  return (difference >= 32) + (difference >= kBlockStride);
}

// Of one launch's unordered accesses of one kind, a cell keeps the first and the one farthest from it.
// Whoever has synchronized with both has nearly always synchronized with the rest.
// Returns false if no layer has room.
bool remember(Layers layers, std::size_t cell, const CheckedAccess& access) {
  const Record& record = access.record;
  Layer* vacant = nullptr;
  Record* first = nullptr;
  Record* second = nullptr;
  for (Layer& layer : layers) {
    Record& other = layer.records[cell];
    if (other.thread != 0 && replaces(record.kind, other.kind) &&
        (follows(access, other) || takes_over(access, other))) {
      other = {};
    }
    if (other.thread == 0) {
      if (!vacant) vacant = &layer;
    } else if (other.kind == record.kind && access.work.owns(other.thread)) {
      (first ? second : first) = &other;
    }
  }
  if (second) {
    if (distance(*first, record) >= distance(*first, *second)) *second = record;
  } else if (vacant) {
    vacant->records[cell] = record;
    vacant->kinds |= bit(record.kind);
    vacant->last_thread = record.thread;
  }
  return second || vacant;
}

// The plain writes that a cell keeps all wrote one value, so a read needs to follow only one of them.
const Record* check_shared_use(Layers layers, std::size_t cell, const CheckedAccess& access) {
  const Record* unordered_write = nullptr;
  bool has_value = false;
  for (Layer& layer : layers) {
    const Record& other = layer.records[cell];
    if (other.thread == 0) continue;
    if (other.kind == write) {
      const bool ordered = (other.repeated && access.work.owns(other.thread)) || follows(access, other);
      has_value = has_value || ordered;
      if (!ordered) unordered_write = &other;
    } else if (rivals(access.record.kind) & bit(other.kind)) {
      if (!follows(access, other)) return &other;
    } else if (access.acquires && (bit(other.kind) & kStrongWrites) && !access.work.owns(other.thread) &&
               !follows(access, other)) {
      access.work.acquire(other.thread);
      return check_shared_use(layers, cell, access);
    }
  }
  return has_value ? nullptr : unordered_write;
}

// Forgets the cell's accesses if the write follows them all. `piece` is the cell's part of the access.
const Record* check_write(Layers layers, std::size_t cell, const CheckedAccess& access, Shadow::Range piece) {
  const Record* rival = nullptr;
  for (Layer& layer : layers) {
    Record& other = layer.records[cell];
    if (other.thread == 0 || follows(access, other)) continue;
    const std::size_t skipped = piece.address - access.address;
    if (other.kind == write && access.new_value &&
        std::memcmp(access.old_value + skipped, access.new_value + skipped, piece.size) == 0) {
      if (access.work.owns(other.thread) && other.time != kInFlight && access.record.time != kInFlight)
        other.repeated = true;
      return nullptr;
    }
    if (!rival || other.kind == write) rival = &other;
  }
  if (rival) return rival;
  for (Layer& layer : layers) layer.records[cell] = {};
  return nullptr;
}

template <class T>
void subdivide(std::vector<T>& cells, std::size_t count, unsigned levels) {
  std::vector<T> finer(count);
  for (std::size_t cell = 0; cell < count; ++cell) finer[cell] = cells[cell >> levels];
  cells = std::move(finer);
}

}  // namespace

Work::Verdict Work::verdict_for(std::uint64_t thread) {
  const auto from = [&](std::uint64_t first) {
    return std::ranges::lower_bound(verdicts_, first, {}, &Verdict::first_thread);
  };
  if (const auto next = from(thread + 1); next != verdicts_.begin() && std::prev(next)->covers(thread))
    return *std::prev(next);
  const Verdict verdict = judge(thread);
  const auto place =
      verdicts_.erase(from(verdict.first_thread), from(verdict.first_thread + verdict.threads));
  return *verdicts_.insert(place, verdict);
}

void Work::acquire(std::uint64_t thread) {
  order_after(thread);
  latest_ = {};
  verdicts_.clear();
}

std::span<Layer> Shadow::Page::layers_for(const CheckedAccess& access) {
  if (layers.size() <= kFewLayers) [[likely]]
    return layers;
  const unsigned kinds = rivals(access.record.kind) | (access.acquires ? kStrongWrites : 0);
  if (chosen_for != access.work.first_thread || chosen_kinds != kinds) choose_layers(access.work, kinds);
  return std::span(layers).first(chosen);
}

// Each of many streams that read the same memory needs layers of its own, which the others can pass over. So
// work looks only at the layers that may hold one of `kinds`, at its own, and at two that it may take over.
void Shadow::Page::choose_layers(Work& work, unsigned kinds) {
  if (chosen_for != work.first_thread) {
    std::erase_if(layers,
                  [](const Layer& layer) { return std::ranges::none_of(layer.records, &Record::thread); });
  }
  chosen = 0;
  const auto choose = [&](std::size_t most, auto wanted) {
    for (std::size_t i = chosen, limit = chosen + most; i < layers.size() && chosen < limit; ++i) {
      if (wanted(layers[i])) std::swap(layers[chosen++], layers[i]);
    }
  };
  choose(layers.size(),
         [&](const Layer& layer) { return (layer.kinds & kinds) != 0 || work.owns(layer.last_thread); });
  choose(2, [&](const Layer& layer) { return work.follows(layer.last_thread); });
  chosen_for = work.first_thread;
  chosen_kinds = kinds;
}

Layer& Shadow::Page::add_layer() {
  if (layers.size() <= kFewLayers) {
    chosen = layers.size();
    chosen_for = 0;
  }
  layers.push_back({std::vector<Record>(written.size())});
  std::swap(layers[chosen], layers.back());
  return layers[chosen++];
}

// The range lies within one page, whose cells afterwards fit it.
Shadow::Page& Shadow::page_for(std::size_t offset, std::size_t size) {
  if (const std::size_t index = offset >> kPageShift; index != last_index_) {
    last_page_ = &pages_[index];
    last_index_ = index;
    if (last_page_->written.empty()) *last_page_ = {kPageShift, {written_}};
  }
  Page& page = *last_page_;
  const std::size_t end = offset + size == size_ ? 0 : offset + size;
  const auto shift = static_cast<unsigned>(std::countr_zero(offset | end | kPageSize));
  if (shift >= page.shift) return page;
  const std::size_t bytes = std::min(kPageSize, size_ - (offset & ~(kPageSize - 1)));
  const std::size_t cells = ((bytes - 1) >> shift) + 1;
  subdivide(page.written, cells, page.shift - shift);
  for (Layer& layer : page.layers) subdivide(layer.records, cells, page.shift - shift);
  page.shift = shift;
  return page;
}

// `action` gets the page, the cell and its bytes, and returns whether to go on.
template <class Action>
void Shadow::for_each_cell(Range range, Action action) {
  const std::size_t end = range.address - begin_ + range.size;
  for (std::size_t offset = range.address - begin_; offset < end;) {
    const std::size_t stop = std::min(end, (offset | (kPageSize - 1)) + 1);
    Page& page = page_for(offset, stop - offset);
    while (offset < stop) {
      const std::size_t size = std::min(std::size_t{1} << page.shift, stop - offset);
      if (!action(page, (offset & (kPageSize - 1)) >> page.shift, Range{begin_ + offset, size})) return;
      offset += size;
    }
  }
}

std::optional<Finding> Shadow::access(const CheckedAccess& access) {
  const AccessKind kind = access.record.kind;
  std::optional<Finding> finding;
  bool has_value = !access.needs_value;
  for_each_cell({access.address, access.size}, [&](Page& page, std::size_t cell, Range piece) {
    const Layers layers = page.layers_for(access);
    const Record* rival =
        kind == write ? check_write(layers, cell, access, piece) : check_shared_use(layers, cell, access);
    if (rival) {
      finding = {piece.address, *rival};
      return false;
    }
    if (!remember(layers, cell, access)) remember({&page.add_layer(), 1}, cell, access);
    has_value = has_value || page.written[cell];
    if (kind != read && kind != strong_read) page.written[cell] = true;
    return true;
  });
  if (!finding && !has_value) finding = Finding{access.address};
  return finding;
}

void Shadow::complete(std::uint64_t address, std::size_t size, std::uint64_t thread, std::uint32_t time) {
  for_each_cell({address, size}, [&](Page& page, std::size_t cell, Range) {
    for (Layer& layer : page.layers) {
      Record& record = layer.records[cell];
      if (record.thread == thread && record.time == kInFlight) record.time = time;
    }
    return true;
  });
}

std::vector<Shadow::Range> Shadow::unwritten(Range range) {
  std::vector<Range> found;
  for_each_cell(range, [&](Page& page, std::size_t cell, Range piece) {
    if (page.written[cell]) return true;
    if (found.empty() || found.back().address + found.back().size != piece.address)
      found.push_back({piece.address, 0});
    found.back().size += piece.size;
    return true;
  });
  return found;
}

void Shadow::mark_unwritten(Range range) {
  if (written_) return;
  for_each_cell(range, [](Page& page, std::size_t cell, Range) {
    page.written[cell] = false;
    return true;
  });
}

}  // namespace sim::ptx
