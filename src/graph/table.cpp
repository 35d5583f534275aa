#include "graph/table.hpp"

#include <algorithm>

#include "graph/executable.hpp"
#include "lifetime/context_owner.hpp"
#include "lifetime/user_object.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<std::uint64_t> g_next_id{1};

}  // namespace

TableLock::TableLock(GraphTable& table, GraphTable& other, ContextState* context)
    : scope_(context),
      lock_((table.id < other.id ? table : other).mutex),
      other_lock_((table.id < other.id ? other : table).mutex, std::defer_lock) {
  if (&table != &other) other_lock_.lock();
}

GraphTable::GraphTable()
    : Resource(nullptr), id(g_next_id.fetch_add(1)), creation_context_(ContextState::current()) {
  // A graph is known to outlast a green context.
  if (creation_context_ != nullptr && owning_resource(*creation_context_) != nullptr)
    creation_context_ = &ContextState::primary(creation_context_->device());
  insert(kNone, Role::graph, nullptr, nullptr);
}

// CUDA does not say whether a graph outlasts a context that it was made in or has nodes of, and a leak is
// better than a stale handle.
bool GraphTable::has_lost_a_context() const {
  const ContextState* checked = nullptr;
  const auto is_lost = [&](ContextState* context) {
    return context != nullptr && std::exchange(checked, context) != context && !context->alive();
  };
  return is_lost(creation_context_) || std::ranges::any_of(kept(), [&](const Resource* node_resources) {
           return node_resources != nullptr && is_lost(node_resources->context());
         });
}

void GraphTable::release() {
  if (last_executable != nullptr) Access::unpin(*last_executable);
  Garbage garbage;
  if (owned_ && has_lost_a_context()) owned_ = false;
  if (owned_) prune(kRoot, garbage);
  // A closed handle may keep the record for long.
  CUgraph root = graph(kRoot);
  entries_ = std::vector<Entry>();
  by_handle_ = decltype(by_handle_)();
  if (owned_) cu::GraphDestroy(root);
}

void GraphTable::set_root(CUgraph graph, bool owned) noexcept {
  entries_[kRoot].handle = graph;
  owned_ = owned;
}

GraphTable::Index GraphTable::insert(Index parent, Role role, void* handle, NodeResources* node_resources) {
  Index index = entries_.size();
  if (vacant_.empty()) {
    // Room is made first, so that the entries and the slots cannot get out of step.
    if (entries_.size() == entries_.capacity()) entries_.reserve(2 * entries_.size() + 1);
    keep_hold(node_resources != nullptr ? Hold<Resource>(*node_resources) : Hold<Resource>());
    entries_.emplace_back();
  } else {
    index = vacant_.back();
    vacant_.pop_back();
    const Hold<Resource> nothing = replace(index, node_resources);
  }
  Entry& entry = entries_[index];
  entry.serial = next_serial_++;
  entry.handle = handle;
  entry.parent = parent;
  entry.role = role;
  if (parent != kNone) {
    entry.previous = std::exchange(entries_[parent].last, index);
    (entry.previous != kNone ? entries_[entry.previous].next : entries_[parent].first) = index;
  }
  ++revision;
  if (indexed_ && role == Role::node) enter_in_index(index);
  return index;
}

// A captured operation that made no node of its own was noted under the one before it.
[[gnu::noinline]] void GraphTable::enter_in_index(Index node) {
  Index& known = by_handle_.try_emplace(entries_[node].handle, node).first->second;
  if (known == node) return;
  if (entries_[known].serial > entries_[node].serial) std::swap(known, node);
  entries_[node].role = Role::loose;
}

GraphTable::Index GraphTable::find(Index graph, CUgraphNode node) {
  for (Index index = 0; !indexed_ && index < entries_.size(); ++index) {
    if (entries_[index].role == Role::node) enter_in_index(index);
  }
  indexed_ = true;
  const auto known = by_handle_.find(node);
  return known != by_handle_.end() ? known->second : insert(graph, Role::node, node, nullptr);
}

GraphTable::Index GraphTable::graph_at(Index index) const noexcept {
  while (entries_[index].role != Role::graph) index = entries_[index].parent;
  return index;
}

GraphNodeType GraphTable::type(Index node) {
  std::optional<GraphNodeType>& type = entries_[node].type;
  if (type) return *type;
  CUgraphNodeType found{};
  cu::GraphNodeGetType(this->node(node), &found);
  return type.emplace(static_cast<GraphNodeType>(found));
}

GraphTable::Index GraphTable::child_graph(Index node) {
  const Index last = entries_[node].last;
  if (last != kNone && entries_[last].role == Role::graph) return last;
  CUgraph child = nullptr;
  cu::GraphChildGraphNodeGetGraph(this->node(node), &child);
  return insert(node, Role::graph, child, nullptr);
}

std::vector<GraphTable::Index> GraphTable::subtree(Index top) const {
  std::vector<Index> order{top};
  for (Index at = top;;) {
    if (entries_[at].first != kNone) {
      at = entries_[at].first;
    } else {
      while (at != top && entries_[at].next == kNone) at = entries_[at].parent;
      if (at == top) return order;
      at = entries_[at].next;
    }
    order.push_back(at);
  }
}

GraphTable::Index GraphTable::enter_captured(Index graph, CUgraphNode node, NodeResources& node_resources) {
  const Index index = insert(graph, node != nullptr ? Role::node : Role::loose, node, &node_resources);
  if (exposed_) [[unlikely]]
    attach_user_objects(index);
  return index;
}

void GraphTable::erase(Index top, Garbage& garbage) {
  const std::vector<Index> gone = subtree(top);
  if (const Entry& entry = entries_[top]; entry.parent != kNone) {
    (entry.previous != kNone ? entries_[entry.previous].next : entries_[entry.parent].first) = entry.next;
    (entry.next != kNone ? entries_[entry.next].previous : entries_[entry.parent].last) = entry.previous;
  }
  for (const Index index : gone) {
    if (entries_[index].role == Role::node) by_handle_.erase(entries_[index].handle);
    entries_[index] = {};
    if (node_resources(index) != nullptr) garbage.push_back(replace(index, nullptr));
    vacant_.push_back(index);
  }
  ++revision;
}

void GraphTable::require_complete() const {
  if (!captures.empty())
    throw Error(
        "a builder is still capturing into this graph; call end_building() on it, and on each body's");
}

void GraphTable::expose() {
  if (exposed_) return;
  attach_user_objects(kRoot);
  exposed_ = true;
}

[[gnu::noinline]] void GraphTable::attach_user_objects(Index top) {
  for (const Index index : subtree(top)) {
    if (node_resources(index) != nullptr && entries_[index].user_object == nullptr)
      entries_[index].user_object = attach_user_object(graph(graph_at(index)), *node_resources(index));
  }
}

// If the driver refuses, the entry's resources stay until the graph is destroyed.
void GraphTable::release_user_object(Index index) noexcept {
  if (CUuserObject user_object = std::exchange(entries_[index].user_object, nullptr))
    (void)cu::GraphReleaseUserObject.attempt(graph(graph_at(index)), user_object, 1);
}

GraphTable::WithoutUserObjects::WithoutUserObjects(GraphTable& table) noexcept : table_(table) {
  for (Index index = 0; table.exposed_ && index < table.entries_.size(); ++index)
    table.release_user_object(index);
}

GraphTable::WithoutUserObjects::~WithoutUserObjects() {
  if (!table_.exposed_) return;
  try {
    table_.attach_user_objects(kRoot);
  } catch (const std::exception&) {
    // Others may still copy the graph. Better to leak what it uses than to let that dangle.
    table_.add_hold();
  }
}

}  // namespace tenure::detail
