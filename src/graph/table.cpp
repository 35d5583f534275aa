#include "graph/table.hpp"

#include "graph/executable.hpp"
#include "stream/capture.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<std::uint64_t> g_next_id{1};

}  // namespace

TreeLock::TreeLock(Tree& tree, Tree& other, ContextState* context)
    : scope_(context),
      lock_((tree.id < other.id ? tree : other).mutex),
      other_lock_((tree.id < other.id ? other : tree).mutex, std::defer_lock) {
  if (&tree != &other) other_lock_.lock();
}

Tree::Tree()
    : Resource(nullptr, kCallsDriver), id(g_next_id.fetch_add(1)), birthplace_(ContextState::current()) {
  // A graph is known to outlast a green context.
  if (birthplace_ != nullptr && birthplace_->keeper.load() != nullptr)
    birthplace_ = &ContextState::primary(birthplace_->device());
  insert(kNone, Role::graph, nullptr, nullptr);
}

// CUDA does not say whether a graph outlasts a context that it was made in or has nodes of, and a leak is
// better than a stale handle.
bool Tree::has_lost_a_context() const {
  const ContextState* checked = nullptr;
  const auto is_lost = [&](ContextState* context) {
    return context != nullptr && std::exchange(checked, context) != context && !context->alive();
  };
  return is_lost(birthplace_) || std::ranges::any_of(kept(), [&](const Resource* bundle) {
           return bundle != nullptr && is_lost(bundle->context());
         });
}

void Tree::release() {
  if (last_executable != nullptr) Access::unpin(*last_executable);
  Garbage garbage;
  if (owned_ && has_lost_a_context()) owned_ = false;
  if (owned_) prune(kRoot, garbage);
  // A closed handle may keep the record for long.
  CUgraph root = graph(kRoot);
  entries_ = std::vector<Entry>();
  shelf.clear();
  by_handle_ = decltype(by_handle_)();
  if (owned_) cu::GraphDestroy(root);
}

void Tree::set_root(CUgraph graph, bool owned) noexcept {
  entries_[kRoot].handle = graph;
  owned_ = owned;
}

Tree::Index Tree::insert(Index parent, Role role, void* handle, Bundle* bundle) {
  const Shelf::Slot slot = shelf.add(bundle);
  Index index = entries_.size();
  if (vacant_.empty()) {
    entries_.emplace_back();
  } else {
    index = vacant_.back();
    vacant_.pop_back();
  }
  Entry& entry = entries_[index];
  entry.serial = next_serial_++;
  entry.handle = handle;
  entry.parent = parent;
  entry.bundle = slot;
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
[[gnu::noinline]] void Tree::enter_in_index(Index node) {
  Index& known = by_handle_.try_emplace(entries_[node].handle, node).first->second;
  if (known == node) return;
  if (entries_[known].serial > entries_[node].serial) std::swap(known, node);
  entries_[node].role = Role::loose;
}

Tree::Index Tree::find(Index graph, CUgraphNode node) {
  for (Index index = 0; !indexed_ && index < entries_.size(); ++index) {
    if (entries_[index].role == Role::node) enter_in_index(index);
  }
  indexed_ = true;
  const auto known = by_handle_.find(node);
  return known != by_handle_.end() ? known->second : insert(graph, Role::node, node, nullptr);
}

Tree::Index Tree::graph_at(Index index) const noexcept {
  while (entries_[index].role != Role::graph) index = entries_[index].parent;
  return index;
}

GraphNodeType Tree::type(Index node) {
  std::optional<GraphNodeType>& type = entries_[node].type;
  if (type) return *type;
  CUgraphNodeType found{};
  cu::GraphNodeGetType(this->node(node), &found);
  return type.emplace(static_cast<GraphNodeType>(found));
}

Tree::Index Tree::child_graph(Index node) {
  const Index last = entries_[node].last;
  if (last != kNone && entries_[last].role == Role::graph) return last;
  CUgraph child = nullptr;
  cu::GraphChildGraphNodeGetGraph(this->node(node), &child);
  return insert(node, Role::graph, child, nullptr);
}

std::vector<Tree::Index> Tree::subtree(Index top) const {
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

Tree::Index Tree::note(Index graph, CUgraphNode node, Bundle& bundle) {
  const Index index = insert(graph, node != nullptr ? Role::node : Role::loose, node, &bundle);
  if (exposed_) [[unlikely]]
    lend(index);
  return index;
}

void Tree::erase(Index top, Garbage& garbage) {
  const std::vector<Index> gone = subtree(top);
  if (const Entry& entry = entries_[top]; entry.parent != kNone) {
    (entry.previous != kNone ? entries_[entry.previous].next : entries_[entry.parent].first) = entry.next;
    (entry.next != kNone ? entries_[entry.next].previous : entries_[entry.parent].last) = entry.previous;
  }
  for (const Index index : gone) {
    if (entries_[index].role == Role::node) by_handle_.erase(entries_[index].handle);
    shelf.remove(std::exchange(entries_[index], {}).bundle, garbage);
    vacant_.push_back(index);
  }
  ++revision;
}

void Tree::require_complete() const {
  if (!sessions.empty())
    throw Error(
        "a builder is still capturing into this graph; call end_building() on it, and on each body's");
}

void Tree::expose() {
  if (exposed_) return;
  lend(kRoot);
  exposed_ = true;
}

[[gnu::noinline]] void Tree::lend(Index top) {
  for (const Index index : subtree(top)) {
    if (bundle(index) != nullptr && entries_[index].loan == nullptr)
      entries_[index].loan = lend_to_graph(graph(graph_at(index)), *bundle(index));
  }
}

// If the driver refuses, the bundle stays until the graph is destroyed.
void Tree::withdraw(Index index) noexcept {
  if (CUuserObject loan = std::exchange(entries_[index].loan, nullptr))
    (void)cu::GraphReleaseUserObject.attempt(graph(graph_at(index)), loan, 1);
}

Tree::Unlent::Unlent(Tree& tree) noexcept : tree_(tree) {
  for (Index index = 0; tree.exposed_ && index < tree.entries_.size(); ++index) tree.withdraw(index);
}

Tree::Unlent::~Unlent() {
  if (!tree_.exposed_) return;
  try {
    tree_.lend(kRoot);
  } catch (const std::exception&) {
    // Others may still copy the graph. Better to leak what it uses than to let that dangle.
    tree_.add_hold();
  }
}

}  // namespace tenure::detail
