#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace tenure {

struct ResourceInfo {
  enum class State {
    live,    // A handle or another resource holds it.
    parked,  // Only pending work does.
    cached,  // Released, and waiting for reuse or for an idle device.
  };

  std::uintptr_t id = 0;  // Distinct among the resources that exist at one time.
  std::string kind;
  std::string name;
  std::size_t bytes = 0;
  State state = State::live;
  std::size_t handles = 0;
  std::vector<std::uintptr_t> holders;  // The ids of the resources that hold this one.
  std::vector<std::uintptr_t> streams;  // The handles of the streams whose pending work uses it.
  std::vector<std::string> held_by;     // All of the above, in words.
  std::string origin;                   // The line of Python that made it, with TENURE_TRACE=1.
  std::vector<std::string> frames{};    // That line, and the lines that had called it, the innermost first.
};

// Every resource that has not gone back to the driver, by state and then by size. It waits for nothing.
std::vector<ResourceInfo> report();

// A row for each resource, as plain text or as an HTML table.
std::string to_table(const std::vector<ResourceInfo>& resources);
std::string to_html(const std::vector<ResourceInfo>& resources);
// Who holds whom, for Graphviz.
std::string to_dot(const std::vector<ResourceInfo>& resources);

// Releases everything that was dropped or closed before the call, waiting for the work that uses it, and
// empties the caches. Returns what it could not reach: what waits for a capture to end, or for another
// library's graph.
std::vector<ResourceInfo> drain();

}  // namespace tenure
