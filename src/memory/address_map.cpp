#include "memory/address_map.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <map>

#include "lifetime/context_owner.hpp"
#include "lifetime/presumed_uses.hpp"
#include "memory/buffer.hpp"

namespace tenure::detail {

constinit std::atomic<std::uint64_t> AddressedBuffers::lowest_{std::numeric_limits<std::uint64_t>::max()};
constinit std::atomic<std::uint64_t> AddressedBuffers::highest_{0};

// Buffers may overlap, as a user's allocations do with the block that they are carved from. So a lookup goes
// back from the address as far as the largest buffer could reach. To keep that short, buffers are grouped by
// size. Our own allocations have groups apart from other buffers, of which any number may share an address.
class AddressMap {
 public:
  // Raises the buffer's exposure, and returns the one before.
  Exposure expose(BufferImpl& buffer, Exposure exposure) {
    const std::lock_guard lock(mutex_);
    const Exposure before = buffer.exposure.load();
    if (before == Exposure::none) insert(buffer);
    buffer.exposure.store(std::max(before, exposure));
    return before;
  }

  void extend(BufferImpl& buffer) {
    const std::lock_guard lock(mutex_);
    if (buffer.exposure.load() != Exposure::none) insert(buffer);
  }

  void mark_dead(BufferImpl& buffer) noexcept {
    const std::lock_guard lock(mutex_);
    groups_[buffer.mapped_group].entries.find({buffer.address, &buffer})->second.is_dead = true;
  }

  void remove(BufferImpl& buffer) noexcept {
    const std::lock_guard lock(mutex_);
    erase(buffer);
  }

  // Appends a hold on each live buffer at `address`. Returns false if there are only dead ones.
  bool find(CUdeviceptr address, Among among, SmallVector<Resource*, 8>& held) {
    bool any_live = false;
    bool any_dead = false;
    const std::lock_guard lock(mutex_);
    const std::uint64_t wanted =
        among == Among::all ? ~std::uint64_t{0} : (std::uint64_t{1} << kSizeGroups) - 1;
    for (std::uint64_t left = occupied_ & wanted; left != 0; left &= left - 1) {
      const Group& group = groups_[std::countr_zero(left)];
      for (auto entry = group.entries.lower_bound({address + 1, nullptr}); entry != group.entries.begin();) {
        --entry;
        const auto [start, buffer] = entry->first;
        if (address - start >= group.largest) break;
        if (address - start >= entry->second.size) continue;
        // The driver gives out the addresses of a context that was reset anew.
        if (buffer->context() != nullptr && buffer->context()->known_lost()) continue;
        if (entry->second.is_dead) {
          any_dead |= !buffer->is_alive() && !buffer->is_released() && buffer->address == start;
          continue;
        }
        if (held.full()) held.reserve(2 * held.size());
        if (!buffer->try_hold_alive()) continue;
        held.push_back(buffer);
        any_live = true;
      }
    }
    return any_live || !any_dead;
  }

 private:
  static constexpr unsigned kSizeGroups = 17;

  struct Entry {
    std::size_t size;
    bool is_dead;
  };
  // The sizes in one group differ by a factor of 16 at most.
  struct Group {
    std::size_t largest = 0;
    std::map<std::pair<CUdeviceptr, BufferImpl*>, Entry> entries;
  };

  void insert(BufferImpl& buffer) {
    const unsigned first = buffer.ownership() == BufferImpl::Ownership::allocator ? 0 : kSizeGroups;
    const auto index = static_cast<std::uint8_t>(first + std::bit_width(buffer.size) / 4);
    if (buffer.mapped_group != index) erase(buffer);
    Group& group = groups_[index];
    group.entries.insert_or_assign({buffer.address, &buffer}, Entry{buffer.size, false});
    occupied_ |= std::uint64_t{1} << index;
    group.largest = std::max(group.largest, buffer.size);
    buffer.is_in_map = true;
    buffer.mapped_group = index;
    const CUdeviceptr end = buffer.address + std::min<std::uint64_t>(buffer.size, ~buffer.address);
    if (buffer.address < AddressedBuffers::lowest_.load()) AddressedBuffers::lowest_.store(buffer.address);
    if (end > AddressedBuffers::highest_.load()) AddressedBuffers::highest_.store(end);
  }

  void erase(BufferImpl& buffer) noexcept {
    auto& entries = groups_[buffer.mapped_group].entries;
    entries.erase({buffer.address, &buffer});
    buffer.is_in_map = false;
    if (entries.empty()) occupied_ &= ~(std::uint64_t{1} << buffer.mapped_group);
  }

  std::mutex mutex_;
  std::uint64_t occupied_ = 0;                 // A bit for each group that has entries.
  std::array<Group, 2 * kSizeGroups> groups_;  // Those of our allocations come first.
};

namespace {

bool gets_presumed_uses(const BufferImpl& buffer, Exposure exposure) {
  return exposure >= Exposure::shared && buffer.ownership() != BufferImpl::Ownership::graph;
}

// Anyone can reach a legacy default stream, but it has a timeline only once we have used it.
void open_legacy_stream(ContextState& context) noexcept {
  static constinit std::atomic<const ContextState*> latest{nullptr};
  if (latest.load() == &context || context.known_lost()) return;
  try {
    const CleanupScope cleanup;
    const DriverScope scope(&context);
    StreamImpl::shared(CU_STREAM_LEGACY);
    latest.store(&context);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the release reports a broken context.
  }
}

void open_legacy_streams(const BufferImpl& buffer) noexcept {
  if (buffer.context() != nullptr) return open_legacy_stream(*buffer.context());
  for (ContextState* context : ContextState::all()) {
    if (owning_resource(*context) == nullptr) open_legacy_stream(*context);
  }
}

}  // namespace

void expose_address(BufferImpl& buffer, Exposure exposure) {
  BufferImpl& whole = buffer.whole();
  if (whole.exposure.load() >= exposure || whole.address == 0 || whole.size == 0 ||
      whole.ownership() == BufferImpl::Ownership::none)
    return;
  const Exposure before = immortal<AddressMap>().expose(whole, exposure);
  whole.request_on_death();
  if (gets_presumed_uses(whole, exposure) && !gets_presumed_uses(whole, before)) expect_presumed_uses();
}

void extend_address_range(BufferImpl& buffer) { immortal<AddressMap>().extend(buffer); }

void retire_address(BufferImpl& buffer, Exposure exposure) noexcept {
  // Memory that is not ours to free may well outlast its buffer.
  if (buffer.ownership() == BufferImpl::Ownership::allocator) {
    immortal<AddressMap>().mark_dead(buffer);
  } else {
    immortal<AddressMap>().remove(buffer);
  }
  if (!gets_presumed_uses(buffer, exposure)) return;
  open_legacy_streams(buffer);
  add_presumed_uses(buffer, buffer.ordering_timeline(), exposure == Exposure::on_host);
}

void forget_address(BufferImpl& buffer) noexcept {
  if (phase() != Phase::forked) immortal<AddressMap>().remove(buffer);
}

[[gnu::noinline]] bool AddressedBuffers::look_up(CUdeviceptr address, Among among) {
  if (phase() == Phase::forked) return true;
  const std::size_t first = held_.size();
  const bool may_be_valid = immortal<AddressMap>().find(address, among, held_);
  for (std::size_t index = first; index < held_.size(); ++index) {
    auto& buffer = static_cast<BufferImpl&>(*held_[index]);
    if (!buffer.is_closed()) continue;
    held_[index] = make_slice(buffer, 0, buffer.size).leak();
    buffer.drop_hold();
  }
  return may_be_valid;
}

void AddressedBuffers::add_words(const void* data, std::size_t size) {
  for (std::size_t offset = 0; offset + sizeof(CUdeviceptr) <= size; offset += sizeof(CUdeviceptr)) {
    CUdeviceptr word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(data) + offset, sizeof(word));
    add(word);
  }
}

void keep_buffers_at(Resource& keeper, CUdeviceptr address, Among among) {
  AddressedBuffers buffers;
  buffers.add(address, among);
  for (Resource* buffer : buffers.held()) keeper.keep(*buffer);
}

}  // namespace tenure::detail
