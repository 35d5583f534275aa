#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "lifetime/snapshot.hpp"
#include "tenure/handle.hpp"

namespace tenure::detail {

// The resources that lead to another language's objects, as that language's cycle collector should see them
// during one collection. A node is a resource that keeps such an object, its payload, or that holds another
// node. The nodes are numbered from zero. The graph keeps their records, but not the resources.
//
// Other threads go on working during a collection. Only void_references() depends on what they do.
class HolderGraph {
 public:
  // Returns the payload that an owner stands for, or null if the owner is empty or not the collector's. The
  // payload must lie in the owner's deleter, which stays readable for as long as the graph lasts.
  using FindPayload = const void* (*)(const Owner& owner);

  // Takes a snapshot, and asks the driver, without waiting, how far the work that uses the nodes is.
  explicit HolderGraph(FindPayload find_payload);

  std::size_t size() const noexcept { return nodes_.size(); }
  // Returns the handle's node, unless the node's references do not include this handle.
  std::optional<std::size_t> find(const Handle& handle) const noexcept;

  // Returns null for a node that only holds other nodes.
  const void* payload(std::size_t node) const noexcept { return nodes_[node].payload; }
  // Returns the nodes that this node holds, once for each hold.
  std::span<const std::size_t> kept(std::size_t node) const noexcept { return nodes_[node].kept; }
  // Counts one reference for each handle and each hold in the snapshot, and one more for pending work.
  std::size_t references(std::size_t node) const noexcept { return nodes_[node].references; }
  // Counts those of the references that stand for nothing by now.
  std::size_t void_references(std::size_t node) const;

  // Tells the graph that the node is garbage, and that the collector has yet to take the garbage apart.
  void finalize(std::size_t node) const noexcept;

 private:
  struct Node {
    const Snapshot::Entry* entry = nullptr;
    std::vector<std::size_t> kept;
    std::weak_ptr<void> owner;  // Keeps `payload` readable.
    const void* payload = nullptr;
    std::size_t references = 0;
    bool runs_user_code = false;  // True if its release, or that of a node that it holds, may use a payload.
    bool is_stream = false;
  };

  void add_payloads(FindPayload find_payload);
  // Adds all that holds a node, directly or not.
  void add_holders(Snapshot::Holders& holders);
  // Sets runs_user_code for the nodes in `unvisited` and for all that holds them.
  void mark_user_code(std::vector<std::size_t> unvisited, Snapshot::Holders& holders);
  static bool is_idle(const Node& node);

  Snapshot snapshot_{Snapshot::Purpose::collection};
  std::vector<Node> nodes_;
  std::unordered_map<const Resource*, std::size_t> numbers_;
};

}  // namespace tenure::detail
