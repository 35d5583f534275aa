// Note [Graphs]
// A GraphTable is one outermost graph with all the graphs and nodes within it, as a flat table, so that no
// depth of nesting needs recursion. Each entry has the slot of the same number among the table's parents, for
// its NodeResources. The driver has the edges and the parameters, and is asked for them; nodes that others
// have added enter the table when they are first seen.
//
// Captured work reaches its table under the stream's submission mutex. So a table's mutex ranks below that
// one, and an executable's below both. Nothing is submitted under either.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "graph/node_params.hpp"

namespace tenure::detail {

class Executable;
class BuilderCapture;

class GraphTable final : public Resource {
 public:
  using Index = std::uint32_t;
  static constexpr Index kRoot = 0;
  static constexpr Index kNone = ~Index{0};

  enum class Role : std::uint8_t {
    graph,
    node,
    loose,  // Resources of no known node, which last as long as the entry around them.
  };
  struct Entry {
    std::uint64_t serial = 0;  // Never repeats within the table. Zero while the entry is vacant.
    void* handle = nullptr;
    CUuserObject user_object = nullptr;  // Holds the entry's resources too, once the table is exposed.
    std::uint64_t condition = 0;
    Index parent = kNone;
    Index first = kNone;  // The first entry within this one: a graph has nodes, and a node has graphs.
    Index last = kNone;
    Index previous = kNone;
    Index next = kNone;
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
  // While this object lives, the table's graphs have no user objects, so that the copies and executables that
  // we make of them get none. We keep their resources ourselves.
  class WithoutUserObjects {
   public:
    explicit WithoutUserObjects(GraphTable& table) noexcept;
    WithoutUserObjects(const WithoutUserObjects&) = delete;
    WithoutUserObjects& operator=(const WithoutUserObjects&) = delete;
    ~WithoutUserObjects();

   private:
    GraphTable& table_;
  };

  // The new table's root has no graph until set_root().
  GraphTable();
  const char* kind() const noexcept override { return "GraphDefinition"; }

  const std::uint64_t id;
  std::mutex mutex;

  // All that follows needs the mutex, and a DriverScope where it may call the driver.

  // Every index is less than this.
  std::size_t size() const noexcept { return entries_.size(); }
  const Entry& operator[](Index index) const noexcept { return entries_[index]; }
  bool contains(Index index, std::uint64_t serial) const noexcept { return entries_[index].serial == serial; }
  CUgraph graph(Index index) const noexcept { return static_cast<CUgraph>(entries_[index].handle); }
  CUgraphNode node(Index index) const noexcept { return static_cast<CUgraphNode>(entries_[index].handle); }
  NodeResources* node_resources(Index index) const noexcept {
    return static_cast<NodeResources*>(kept(index));
  }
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
  Index add(Index graph, Dependencies after, NodeParams& params, Garbage& garbage);
  Index add_conditional(Index graph, Dependencies after, NodeParams& params, const GraphCondition& condition,
                        Garbage& garbage);
  // The caller has locked `source` too.
  Index embed(Index graph, Dependencies after, GraphTable& source, Index child, Garbage& garbage);
  // Enters a node that a capture has added. If `node` is null, the entry is loose.
  Index enter_captured(Index graph, CUgraphNode node, NodeResources& node_resources);
  GraphCondition create_condition(Index graph, ContextState& context, std::optional<unsigned> default_value);
  void set(Index node, NodeParams& params, Garbage& garbage);
  void set_child(Index node, GraphTable& source, Index child, Garbage& garbage);
  void destroy(Index node, Garbage& garbage);
  // Takes out an entry, and all within it, that the driver has destroyed.
  void erase(Index top, Garbage& garbage);
  // Others know a handle from now on, so the driver's graphs must keep the nodes' resources too.
  void expose();
  bool is_exposed() const noexcept { return exposed_; }
  // Throws while a builder is capturing into the table.
  void require_complete() const;

  // Changes with every node and edge that is added or removed.
  std::uint64_t revision = 0;
  std::vector<BuilderCapture*> captures;  // The captures in progress.
  bool has_failed_body = false;
  std::size_t allocation_bytes = 0;
  // Whether any executable of the table has been launched. It is null unless a GraphMemoryResource needs to
  // know.
  std::shared_ptr<std::atomic<bool>> launched;
  Executable* last_executable = nullptr;  // The table has a pin on it, but no hold.

 private:
  void release() override;
  bool has_lost_a_context() const;

  Index insert(Index parent, Role role, void* handle, NodeResources* node_resources);
  void enter_in_index(Index node);
  // Runs `finish` for a node that the driver has just added, and takes the node back if that throws.
  template <class Finish>
  Index commit(Index graph, CUgraphNode node, NodeParams& params, Garbage& garbage, Finish finish);
  CUgraphNode add_to_driver(Index graph, Dependencies after, NodeParams& params);
  void enter_copy(Index node, const GraphTable& source, const std::vector<Index>& originals);
  void prune(Index top, Garbage& garbage);
  void attach_user_objects(Index top);
  void release_user_object(Index index) noexcept;

  ContextState* creation_context_;  // Null if no context was current.
  std::vector<Entry> entries_;
  std::vector<Index> vacant_;
  std::uint64_t next_serial_ = 1;
  std::unordered_map<void*, Index> by_handle_;  // The nodes. It is kept up only once find() has needed it.
  bool indexed_ = false;
  bool owned_ = false;
  bool exposed_ = false;
};

// A table that the caller holds, locked for calls to the driver.
class TableLock {
 public:
  explicit TableLock(GraphTable& table, ContextState* context = nullptr)
      : scope_(context), lock_(table.mutex) {}
  // Locks two tables, which may be the same.
  TableLock(GraphTable& table, GraphTable& other, ContextState* context);

  Garbage garbage;

 private:
  DriverScope scope_;
  std::unique_lock<std::mutex> lock_;
  std::unique_lock<std::mutex> other_lock_;
};

}  // namespace tenure::detail
