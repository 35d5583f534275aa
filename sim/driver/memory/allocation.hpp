// Every allocation, by address. Freed ones linger, so that the checker can name them.
#pragma once

#include "driver/memory/pattern.hpp"
#include "driver/memory/storage.hpp"
#include "driver/queue/stream.hpp"
#include "ptx/engine.hpp"

namespace sim {

constexpr std::size_t allocation_alignment = 512;
// Follows each allocation, so that an overrun doesn't land in the next.
constexpr std::size_t red_zone = 512;

struct Allocation;
struct Advice;

// Where an allocation came from, if that needs to hear of its end.
class Source {
 public:
  virtual ~Source() = default;
  // Freed in the stream's order, or at once if it is null.
  virtual void reclaim(const Allocation& allocation, Stream* stream) = 0;
  // Whether another process has freed it.
  virtual bool revoked(const Allocation&) const { return false; }
};

struct Use {
  Stamp stamp;
  const char* user;
};

// A point that every use must precede.
struct Release {
  Clock clock;  // Without a timeline where the host did it.
  const char* call;
  std::uint64_t sequence;
};

struct Allocation {
  enum class Origin { device, pinned, registered, managed, pool, graph, mapping, variable, array, heap };
  enum class Place { device, host, managed };

  std::uint64_t end() const { return begin + size; }
  // Unlike `size`, this never changes.
  std::size_t capacity() const { return size + slack; }
  bool contains(std::uint64_t address) const { return address - begin < size; }
  bool allows(int location, bool write) const;

  Origin origin;
  Place place;
  int device = 0;
  std::uint64_t begin = 0;
  std::size_t size = 0;
  std::byte* host = nullptr;
  std::shared_ptr<Storage> storage;  // Null for registered memory.
  std::shared_ptr<Access> access;    // Null where every device has full access.
  std::shared_ptr<Source> source;    // Null once freed.
  const Context* context = nullptr;  // Null where it outlives contexts.
  unsigned flags = 0;                // As given for host memory.
  bool sync_memops = false;
  std::size_t slack = 0;  // The bytes after `size` that were allocated, but have been put out of bounds.
  std::shared_ptr<Advice> advice;
  std::uint64_t export_slot = 0;  // Both are zero until a pool's allocation is exported or imported.
  std::uint64_t export_id = 0;

  std::string name;                     // What the program calls it, for reports.
  std::shared_ptr<ptx::Shadow> shadow;  // With the race checks on, from its first use.
  std::uint64_t id = 0;
  std::uint64_t born = 0;                // In the host's sequence.
  std::shared_ptr<Timeline> birthplace;  // Null unless it was allocated in a stream's order.
  std::vector<Use> uses;                 // The last on each timeline, until the host has observed it.
  std::vector<Release> releases;         // Not empty from when it is freed or marked as cached.
  bool freed = false;
  std::optional<LazyPattern> pattern;  // For memory that nothing but this process's simulated work can write.
};

// Device addresses lie above anything that the host can map, and only pools reuse them.
std::uint64_t fresh_device_addresses(std::size_t size, std::size_t alignment = 1);
std::uint64_t fresh_graph_addresses(std::size_t size);
bool is_device_address(std::uint64_t address);
bool is_graph_address(std::uint64_t address);

// Takes device memory out of what is free, trimming pools if need be.
void charge(Device& device, std::size_t bytes);

// An allocation with storage of its own, in the context. Device memory is charged for.
std::shared_ptr<Allocation> allocate(const Context& context, Allocation::Origin origin, std::size_t size,
                                     std::size_t alignment = 1);
// Enters it in the index, in place of whatever it overlaps. Its contents count as new.
std::shared_ptr<Allocation> add_allocation(Allocation allocation);
// In the stream's order, or at once if it is null.
void free_allocation(const std::shared_ptr<Allocation>& allocation, Stream* stream);
// For a kernel's call of free.
void free_in_kernel(Allocation& allocation, const Clock& clock);
void free_allocations_of(const Context& context);
// For addresses that may become the host's again.
void forget_allocations(std::uint64_t begin, std::uint64_t end);

// The latest allocation around an address, freed or not.
std::shared_ptr<Allocation> allocation_at(std::uint64_t address);
std::shared_ptr<Allocation> live_allocation_at(std::uint64_t address);
std::shared_ptr<Allocation> first_allocation_in(std::uint64_t begin, std::uint64_t end);
// The one that was there when the host submitted an operation, or else the latest.
Allocation* allocation_as_of(std::uint64_t address, std::uint64_t sequence);
// For the start of an allocation that is about to be freed; reports a double free.
std::shared_ptr<Allocation> allocation_to_free(std::uint64_t address);

}  // namespace sim
