// Note [Graphs]
// A Tree is one outermost graph with all the graphs and nodes within it, as a flat table, so that no depth of
// nesting needs recursion. The Bundles of its entries are on its Shelf. The driver has the edges and
// the parameters, and is asked for them; nodes that others have added enter the table when they are first
// seen.
//
// Captured work reaches its tree under the stream's submission mutex. So graphs rank below that mutex: first
// a tree's, then an executable's, and nothing is submitted under either.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/light_mutex.hpp"
#include "graph/node_params.hpp"
#include "graph/shelf.hpp"

namespace tenure::detail {

class Executable;
class Session;

class Tree final : public Resource {
 public:
  using Index = std::uint32_t;
  static constexpr Index kRoot = 0;
  static constexpr Index kNone = ~Index{0};

  enum class Role : std::uint8_t {
    graph,
    node,
    loose,  // A bundle of no known node, which lasts as long as what is around it.
  };
  struct Entry {
    std::uint64_t serial = 0;  // Never repeats within the tree. Zero while the entry is vacant.
    void* handle = nullptr;
    CUuserObject loan = nullptr;
    std::uint64_t condition = 0;
    Index parent = kNone;
    Index first = kNone;  // Of the entries within it: a graph's nodes, a node's graphs.
    Index last = kNone;
    Index previous = kNone;
    Index next = kNone;
    Shelf::Slot bundle = Shelf::kEmpty;
    Role role = Role::loose;
    std::optional<GraphNodeType> type;  // Empty until someone has asked.
    std::optional<GraphConditionalType> conditional;
  };
  // What a new node follows.
  struct Dependencies {
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* data = nullptr;
    std::size_t count = 0;
  };
  // While it lives, what the driver makes from the tree has no user objects, since we keep the bundles.
  class Unlent {
   public:
    explicit Unlent(Tree& tree) noexcept;
    Unlent(const Unlent&) = delete;
    Unlent& operator=(const Unlent&) = delete;
    ~Unlent();

   private:
    Tree& tree_;
  };

  // The root has no graph yet.
  Tree();
  const char* kind() const noexcept override { return "GraphDefinition"; }

  const std::uint64_t id;
  LightMutex mutex;

  // All that follows needs the mutex, and a DriverScope where it may call the driver.

  // Above every index.
  std::size_t size() const noexcept { return entries_.size(); }
  const Entry& operator[](Index index) const noexcept { return entries_[index]; }
  bool contains(Index index, std::uint64_t serial) const noexcept { return entries_[index].serial == serial; }
  CUgraph graph(Index index) const noexcept { return static_cast<CUgraph>(entries_[index].handle); }
  CUgraphNode node(Index index) const noexcept { return static_cast<CUgraphNode>(entries_[index].handle); }
  Bundle* bundle(Index index) const noexcept { return shelf[entries_[index].bundle]; }
  // The entry itself if it is a graph, else the graph around it.
  Index graph_at(Index index) const noexcept;
  GraphNodeType type(Index node);
  // The entry for a node of `graph`, which is made if there is none.
  Index find(Index graph, CUgraphNode node);
  Index child_graph(Index node);
  // `top` and all within it, each before what it contains.
  std::vector<Index> subtree(Index top) const;

  // An `owned` root is ours to destroy. One that is being captured is still the driver's.
  void set_root(CUgraph graph, bool owned) noexcept;
  Index add(Index graph, Dependencies after, Operation& operation, Garbage& garbage);
  Index add_conditional(Index graph, Dependencies after, Operation& operation,
                        const GraphCondition& condition, Garbage& garbage);
  // The caller has locked `source` too.
  Index embed(Index graph, Dependencies after, Tree& source, Index child, Garbage& garbage);
  // Notes a node that the driver has added by itself. Without a node, the bundle is loose.
  Index note(Index graph, CUgraphNode node, Bundle& bundle);
  GraphCondition create_condition(Index graph, ContextState& context, std::optional<unsigned> default_value);
  void set(Index node, Operation& operation, Garbage& garbage);
  void set_child(Index node, Tree& source, Index child, Garbage& garbage);
  void destroy(Index node, Garbage& garbage);
  // For what the driver has destroyed.
  void erase(Index top, Garbage& garbage);
  // Others know a handle from now on, so the driver's graphs must keep the bundles too.
  void expose();
  bool is_exposed() const noexcept { return exposed_; }
  // Throws while a builder is capturing into the tree.
  void require_complete() const;

  Shelf shelf{*this};
  // Changes with every node and edge that is added or removed.
  std::uint64_t revision = 0;
  std::vector<Session*> sessions;  // The captures in progress.
  bool has_failed_body = false;
  std::size_t allocation_bytes = 0;
  // Whether any executable of it has been launched. Null unless a GraphMemoryResource needs to know.
  std::shared_ptr<std::atomic<bool>> launched;
  Executable* last_executable = nullptr;  // Pinned, not held.

 private:
  void release() override;
  bool has_lost_a_context() const;

  Index insert(Index parent, Role role, void* handle, Bundle* bundle);
  void enter_in_index(Index node);
  // Runs `finish` for a node that the driver has just added, and takes the node back if that throws.
  template <class Finish>
  Index commit(Index graph, CUgraphNode node, Operation& operation, Garbage& garbage, Finish finish);
  CUgraphNode add_to_driver(Index graph, Dependencies after, Operation& operation);
  void mirror(Index node, const Tree& source, const std::vector<Index>& originals);
  void prune(Index top, Garbage& garbage);
  void lend(Index top);
  void withdraw(Index index) noexcept;

  ContextState* birthplace_;  // Null if no context was current.
  std::vector<Entry> entries_;
  std::vector<Index> vacant_;
  std::uint64_t next_serial_ = 1;
  std::unordered_map<void*, Index> by_handle_;  // Of the nodes. Not kept up until it is first needed.
  bool indexed_ = false;
  bool owned_ = false;
  bool exposed_ = false;
};

// A tree that the caller holds, locked for calls to the driver.
class TreeLock {
 public:
  explicit TreeLock(Tree& tree, ContextState* context = nullptr) : scope_(context), lock_(tree.mutex) {}
  // For two, which may be the same.
  TreeLock(Tree& tree, Tree& other, ContextState* context);

  Garbage garbage;

 private:
  DriverScope scope_;
  std::unique_lock<LightMutex> lock_;
  std::unique_lock<LightMutex> other_lock_;
};

}  // namespace tenure::detail
