#include "bindings/graph/node_objects.hpp"

#include <unordered_map>

#include "base/process.hpp"
#include "bindings/lifetime/resource.hpp"
#include "graph/node_ref.hpp"

namespace tenure::python {
namespace {

// The address of the graph's record, which the node's object keeps, and the node's serial number in it.
using Key = std::pair<std::uintptr_t, std::uint64_t>;

Key key_of(const GraphNode& node) { return {identity(node), detail::GraphAccess::serial(node)}; }

struct KeyHash {
  std::size_t operator()(const Key& key) const noexcept { return key.first + key.second; }
};

// The references are borrowed. No Python code runs under the mutex, which exists only where there is no GIL.
struct NodeObjects {
  nb::ft_mutex mutex;
  std::unordered_map<Key, PyObject*, KeyHash> by_node;
};

// Returns an invalid object if another thread has dropped the last reference, and has yet to unregister it.
nb::object borrow_if_alive(PyObject* object) {
#ifdef Py_GIL_DISABLED
  return PyUnstable_TryIncRef(object) != 0 ? nb::steal(object) : nb::object();
#else
  return nb::borrow(object);
#endif
}

constinit destructor g_nanobind_dealloc = nullptr;

void dealloc(PyObject* self) {
  // Without the GIL, a collection can run during the wait for the mutex. It must not find this object.
  PyObject_GC_UnTrack(self);
  if (nb::inst_ready(self)) {
    auto& objects = detail::immortal<NodeObjects>();
    const nb::ft_lock_guard lock(objects.mutex);
    const auto found = objects.by_node.find(key_of(*nb::inst_ptr<GraphNode>(self)));
    if (found != objects.by_node.end() && found->second == self) objects.by_node.erase(found);
  }
  g_nanobind_dealloc(self);
}

}  // namespace

nb::object find_node_object(const GraphNode& node) {
  auto& objects = detail::immortal<NodeObjects>();
  const nb::ft_lock_guard lock(objects.mutex);
  const auto found = objects.by_node.find(key_of(node));
  return found != objects.by_node.end() ? borrow_if_alive(found->second) : nb::object();
}

nb::object register_node_object(nb::object object) {
#ifdef Py_GIL_DISABLED
  PyUnstable_EnableTryIncRef(object.ptr());
#endif
  auto& objects = detail::immortal<NodeObjects>();
  const nb::ft_lock_guard lock(objects.mutex);
  PyObject*& entry = objects.by_node[key_of(*nb::inst_ptr<GraphNode>(object))];
  if (nb::object earlier = entry != nullptr ? borrow_if_alive(entry) : nb::object()) return earlier;
  entry = object.ptr();
  return object;
}

void unregister_on_dealloc(nb::handle type) {
  const destructor own = std::exchange(reinterpret_cast<PyTypeObject*>(type.ptr())->tp_dealloc, dealloc);
  if (own != dealloc) g_nanobind_dealloc = own;
}

}  // namespace tenure::python
