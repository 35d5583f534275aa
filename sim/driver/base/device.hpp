#pragma once

#include <array>
#include <atomic>
#include <map>
#include <optional>

#include "driver/base/api.hpp"

namespace sim {

constexpr int max_devices = 8;
constexpr int multiprocessors = 132;
constexpr int max_threads_per_block = 1024;
constexpr int max_threads_per_multiprocessor = 2048;
constexpr int max_blocks_per_multiprocessor = 32;
constexpr int default_shared_bytes = 48 << 10;
constexpr int max_shared_bytes = 227 << 10;
constexpr int reserved_shared_bytes = 1 << 10;
constexpr int greatest_priority = -5;

// Read from the environment, once.
struct Settings {
  Settings();
  std::string problem;  // Why cuInit fails.
  int version;
  int installed;
  std::vector<int> visible;  // For each ordinal, the device's index among the installed ones.
  int devices;
  std::size_t memory;
  bool check_races = false;
  bool has_pools;
  bool has_fabric;
};

inline const Settings& settings() { return immortal<Settings>(); }

// What each device may do with some memory. The last entry is the host's.
using Access = std::array<CUmemAccess_flags, max_devices + 1>;
constexpr int host_location = max_devices;

// A location's index in an Access.
int index_of(const CUmemLocation& location);
// Applies all of the descriptions, or none.
void grant(Access& access, const CUmemAccessDesc* descriptions, std::size_t count);

struct Context;
class Stream;

struct Device {
  // Keeps the first fault. Work that has not run is skipped from here on.
  void raise(CUresult code, const std::string& detail);
  // For synchronizations and queries, which are where a fault comes to light.
  void reveal_fault();
  // For other calls. They fail only once the fault has come to light, so that timing decides nothing.
  void check() const;
  void clear_fault();

  int ordinal = 0;
  std::size_t used = 0;
  std::shared_ptr<Access> peers;  // For memory from cuMemAlloc.
  int live_contexts = 0;
  std::shared_ptr<Context> primary;
  unsigned primary_flags = 0;
  std::size_t primary_references = 0;
  // By id, each stream with work that the host has not seen end, and perhaps some without.
  std::map<std::uint64_t, std::shared_ptr<Stream>> unobserved;
  std::size_t sweep_at = 0;
  int stalls = 0;  // Calls that are waiting for the whole device, and hold up launches meanwhile.
  std::optional<Error> fault;
  bool fault_revealed = false;
  std::atomic<bool> halted{false};  // Whether there is a fault, for kernels, which run without the lock.
};

Device& device_at(int ordinal);

// A finding of the checker: printed, and raised as a fault.
void report(Device& device, const std::string& finding);
// The same for a finding that belongs to no stream.
void report_everywhere(const std::string& finding);
[[noreturn]] void report_and_fail(CUresult code, const std::string& finding);

}  // namespace sim
