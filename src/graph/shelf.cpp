#include "graph/shelf.hpp"

namespace tenure::detail {

[[gnu::noinline]] Shelf::Slot Shelf::add_new(Bundle& bundle) {
  Slot slot = vacant_;
  if (slot == kEmpty) {
    if (items_.size() == items_.capacity()) items_.reserve(2 * items_.size() + 1);
    slot = graph_.keep(bundle);
    items_.emplace_back();
  } else {
    vacant_ = items_[slot].next_vacant;
    const Hold<Resource> nothing = graph_.replace(slot, &bundle);
  }
  items_[slot] = {.bundle = &bundle, .nodes = 1};
  return recent_[hash(bundle.operands())] = slot;
}

void Shelf::remove(Slot slot, Garbage& garbage) {
  if (slot == kEmpty || --items_[slot].nodes > 0) return;
  Hold<Resource>& leaving = garbage.emplace_back();
  leaving = graph_.replace(slot, nullptr);
  items_[slot] = {.next_vacant = std::exchange(vacant_, slot)};
}

void Shelf::clear() noexcept {
  items_ = std::vector<Item>();
  vacant_ = kEmpty;
}

}  // namespace tenure::detail
