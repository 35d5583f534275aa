#include <list>
#include <mutex>
#include <unordered_map>

#include "compiler/caching.hpp"

namespace tenure {

struct InMemoryProgramCache::State {
  struct Entry {
    std::string key;
    std::string value;
  };

  bool erase(std::string_view key) {
    const auto found = by_key.find(key);
    if (found == by_key.end()) return false;
    const auto entry = found->second;
    bytes -= entry->value.size();
    by_key.erase(found);
    entries.erase(entry);
    return true;
  }

  const std::uint64_t limit;
  std::mutex mutex;
  std::list<Entry> entries;  // The most recently used entry comes first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key;
  std::uint64_t bytes = 0;
};

InMemoryProgramCache::InMemoryProgramCache(std::optional<std::uint64_t> max_size_bytes)
    : state_(new State{detail::checked_limit(max_size_bytes)}) {}

InMemoryProgramCache::~InMemoryProgramCache() = default;

std::optional<std::string> InMemoryProgramCache::get(std::string_view key) {
  const std::lock_guard lock(state_->mutex);
  const auto found = state_->by_key.find(key);
  if (found == state_->by_key.end()) return {};
  state_->entries.splice(state_->entries.begin(), state_->entries, found->second);
  return found->second->value;
}

void InMemoryProgramCache::put(std::string_view key, std::string_view value) {
  State& state = *state_;
  std::list<State::Entry> fresh;
  fresh.push_back({std::string(key), std::string(value)});
  const std::lock_guard lock(state.mutex);
  state.erase(key);
  if (value.size() > state.limit) return;
  state.by_key.emplace(fresh.front().key, fresh.begin());
  state.entries.splice(state.entries.begin(), fresh);
  state.bytes += value.size();
  while (state.bytes > state.limit) state.erase(state.entries.back().key);
}

bool InMemoryProgramCache::erase(std::string_view key) {
  const std::lock_guard lock(state_->mutex);
  return state_->erase(key);
}

std::size_t InMemoryProgramCache::size() const {
  const std::lock_guard lock(state_->mutex);
  return state_->entries.size();
}

void InMemoryProgramCache::clear() {
  const std::lock_guard lock(state_->mutex);
  state_->by_key.clear();
  state_->entries.clear();
  state_->bytes = 0;
}

}  // namespace tenure
