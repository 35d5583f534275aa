#include "bindings/lifetime/collector.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/wait.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/interpreter.hpp"
#include "lifetime/access.hpp"
#include "lifetime/foreign.hpp"
#include "lifetime/snapshot.hpp"
#include "stream/stream.hpp"

namespace tenure::python {
namespace {

using namespace detail;

struct Node {
  const Snapshot::Entry* entry = nullptr;
  PyObject* shadow = nullptr;
  std::size_t references = 0;
  std::vector<Node*> kept;
  std::weak_ptr<void> owner;  // Keeps `payload` readable.
  const Decref* payload = nullptr;
  bool release_calls_python = false;  // Its own release does, or that of something it keeps.
  bool is_stream = false;
};

struct Shadow {
  PyObject base;
  const Node* node;  // Null once the mirror is gone.
};

// Garbage is finalized in any order, and a stream's owner may destroy it. So a stream is busy for as long as
// a release could touch it: to free a buffer there, or to fence an open-ended use.
bool is_idle(const Node& node) {
  const Resource& resource = *node.entry->resource;
  if (!node.is_stream) return Snapshot::is_idle(resource);
  const auto ended = [](Use use) { return use.timeline->has_ended(use); };
  return node.entry->holds == 0 && std::ranges::all_of(resource.uses(), ended);
}

// How many of the shadow's references stand for nothing by now.
std::size_t void_references(const Node& node) {
  const Resource& resource = *node.entry->resource;
  if (phase() == Phase::forked || !Snapshot::is_untouched(resource)) return 0;
  const bool released = Snapshot::is_released(resource);
  const bool done = released || (resource.is_alive() && is_idle(node));
  const bool shared = node.owner.use_count() > (released ? 0 : 1);
  return (done && !shared ? 1 : 0) + node.entry->handles -
         std::min(node.entry->handles, Snapshot::handles(resource));
}

int traverse_shadow(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const Node* node = reinterpret_cast<Shadow*>(self)->node;
  if (node == nullptr) return 0;
  for (const Node* kept : node->kept) Py_VISIT(kept->shadow);
  if (node->payload != nullptr) Py_VISIT(node->payload->object);
  for (std::size_t left = void_references(*node); left > 0; --left) Py_VISIT(self);
  return 0;
}

// A memory resource in the same garbage as its buffers must get them back before the collector takes it
// apart.
void finalize_shadow(PyObject* self) {
  const Node* node = reinterpret_cast<Shadow*>(self)->node;
  if (node != nullptr && node->release_calls_python) Access::close_quietly(*node->entry->resource);
}

PyTypeObject* shadow_type() {
  static PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_shadow)},
                                {Py_tp_finalize, reinterpret_cast<void*>(finalize_shadow)},
                                {0, nullptr}};
  static PyType_Spec spec{"tenure._core._Shadow", sizeof(Shadow), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  static constinit PyObject* type = nullptr;  // Collections do not overlap.
  if (type == nullptr) type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

class Mirror {
 public:
  Mirror() : snapshot_(Snapshot::Purpose::collection) {}
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;

  ~Mirror() {
    for (auto& [resource, node] : nodes_) {
      if (node.shadow == nullptr) continue;
      reinterpret_cast<Shadow*>(node.shadow)->node = nullptr;
      for (; node.references > 0; --node.references) Py_DECREF(node.shadow);
    }
  }

  void build() {
    holders_ = snapshot_.holders();
    add_holders(add_payloads());
    // Work that has ended without a sync() must not keep a cycle for ever.
    const bool may_ask = !called_by_driver();
    for (auto& [resource, node] : nodes_) {
      if (may_ask) Snapshot::query_uses(*resource);
      node.is_stream = dynamic_cast<const StreamImpl*>(resource) != nullptr;
      node.shadow = PyType_GenericAlloc(shadow_type(), 0);
      if (node.shadow == nullptr) throw nb::python_error();
      const std::size_t wanted =
          1 + node.entry->handles + std::max<std::size_t>(node.entry->holds, holders_[resource].size());
      for (node.references = 1; node.references < wanted; ++node.references) Py_INCREF(node.shadow);
    }
    for (auto& [resource, node] : nodes_) reinterpret_cast<Shadow*>(node.shadow)->node = &node;
  }

  // Null unless the handle is one that the shadow has a reference for.
  PyObject* shadow_of(const Handle& handle) const {
    if (Access::snapshot(handle) >= snapshot_.number()) return nullptr;
    const auto found = nodes_.find(Access::record(handle));
    return found != nodes_.end() && found->second.entry->handles > 0 ? found->second.shadow : nullptr;
  }

 private:
  std::vector<Node*> add_payloads() {
    std::vector<Node*> added;
    std::unordered_set<const Decref*> seen;
    for (const Snapshot::Entry& entry : snapshot_.entries()) {
      const auto* foreign = entry.resource->release_policy() == Release::user_code
                                ? dynamic_cast<Foreign*>(entry.resource)
                                : nullptr;
      const Owner owner = foreign != nullptr ? foreign->object() : nullptr;
      const auto* payload = std::get_deleter<Decref>(owner);
      if (payload == nullptr || !seen.insert(payload).second) continue;
      added.push_back(&(nodes_[entry.resource] = {.entry = &entry, .owner = owner, .payload = payload}));
    }
    return added;
  }

  void add_holders(std::vector<Node*> open) {
    std::vector<const Resource*> callers;
    while (!open.empty()) {
      Node* kept = open.back();
      open.pop_back();
      for (const Snapshot::Entry* entry : holders_[kept->entry->resource]) {
        const auto [holder, added] = nodes_.try_emplace(entry->resource, Node{.entry = entry});
        holder->second.kept.push_back(kept);
        if (added) open.push_back(&holder->second);
        if (added && entry->resource->release_policy() == Release::user_code)
          callers.push_back(entry->resource);
      }
    }
    while (!callers.empty()) {
      const Resource* caller = callers.back();
      callers.pop_back();
      if (std::exchange(nodes_[caller].release_calls_python, true)) continue;
      for (const Snapshot::Entry* entry : holders_[caller]) callers.push_back(entry->resource);
    }
  }

  Snapshot snapshot_;
  Snapshot::Holders holders_;
  std::unordered_map<const Resource*, Node> nodes_;
};

constinit std::atomic<Mirror*> g_mirror{nullptr};
constinit std::atomic<bool> g_watching{false};
constinit bool g_mirror_stays = false;
constinit Clock::time_point g_next_partial{};  // NOLINT(bugprone-throwing-static-initialization): a constant.

void rebuild_mirror() {
  if (!may_release()) return;
  delete g_mirror.exchange(nullptr);
  if (!any_object_is_owned()) return;
  const auto start = Clock::now();
  auto mirror = std::make_unique<Mirror>();
  mirror->build();
  g_mirror.store(mirror.release());
  g_next_partial = Clock::now() + 200 * (Clock::now() - start);
}

// Some versions of CPython never call an automatic collection a full one, so a small share of the others is
// mirrored too.
void on_collection(nb::handle stage, nb::handle info) {
  if (PyUnicode_CompareWithASCIIString(stage.ptr(), "start") != 0) {
    if (!g_mirror_stays) delete g_mirror.exchange(nullptr);
  } else if (any_object_is_owned() &&
             (nb::cast<int>(info["generation"]) == 2 || Clock::now() >= g_next_partial)) {
    with_python([] { rebuild_mirror(); });
  }
}

}  // namespace

void watch_collections() {
  if (g_watching.load(std::memory_order_relaxed) || g_watching.exchange(true) || g_mirror_stays) return;
  import_from("gc", "callbacks").attr("append")(nb::cpp_function(on_collection));
}

void prepare_last_collections() noexcept {
  g_mirror_stays = true;
  try {
    rebuild_mirror();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): cycles then last until the process ends.
  }
}

int visit_handle(const Handle& handle, visitproc visit, void* arg) noexcept {
  const Mirror* mirror = g_mirror.load();
  PyObject* shadow = mirror != nullptr ? mirror->shadow_of(handle) : nullptr;
  Py_VISIT(shadow);
  return 0;
}

}  // namespace tenure::python
