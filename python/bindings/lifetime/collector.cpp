#include "bindings/lifetime/collector.hpp"

#include <vector>

#include "base/process.hpp"
#include "base/wait.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/base/interpreter.hpp"
#include "interop/holder_graph.hpp"

namespace tenure::python {
namespace {

using namespace detail;

const void* find_reference(const Owner& owner) { return std::get_deleter<Decref>(owner); }

// A HolderGraph, with a shadow for each of its nodes.
struct Mirror {
  Mirror() = default;
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror();

  // This is apart from the constructor so that the destructor frees the shadows after a failure.
  void add_shadows();

  const HolderGraph graph{find_reference};
  std::vector<PyObject*> shadows;
};

struct Shadow {
  PyObject base;
  const Mirror* mirror;  // It is null until the mirror is complete, and again once the mirror is gone.
  std::size_t node;
};

Shadow& as_shadow(PyObject* object) { return *reinterpret_cast<Shadow*>(object); }

int traverse_shadow(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const Shadow& shadow = as_shadow(self);
  if (shadow.mirror == nullptr) return 0;
  const HolderGraph& graph = shadow.mirror->graph;
  for (const std::size_t kept : graph.kept(shadow.node)) Py_VISIT(shadow.mirror->shadows[kept]);
  if (const auto* reference = static_cast<const Decref*>(graph.payload(shadow.node)))
    Py_VISIT(reference->object);
  for (std::size_t left = graph.void_references(shadow.node); left > 0; --left) Py_VISIT(self);
  return 0;
}

void finalize_shadow(PyObject* self) {
  const Shadow& shadow = as_shadow(self);
  if (shadow.mirror != nullptr) shadow.mirror->graph.finalize(shadow.node);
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

void Mirror::add_shadows() {
  shadows.reserve(graph.size());
  for (std::size_t node = 0; node < graph.size(); ++node) {
    PyObject* shadow = PyType_GenericAlloc(shadow_type(), 0);
    if (shadow == nullptr) throw nb::python_error();
    as_shadow(shadow).node = node;
    for (std::size_t count = 1; count < graph.references(node); ++count) Py_INCREF(shadow);
    shadows.push_back(shadow);
  }
  for (PyObject* shadow : shadows) as_shadow(shadow).mirror = this;
}

Mirror::~Mirror() {
  for (PyObject* shadow : shadows) as_shadow(shadow).mirror = nullptr;
  for (std::size_t node = 0; node < shadows.size(); ++node) {
    for (std::size_t left = graph.references(node); left > 0; --left) Py_DECREF(shadows[node]);
  }
}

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
  mirror->add_shadows();
  g_mirror.store(mirror.release());
  g_next_partial = Clock::now() + 200 * (Clock::now() - start);
}

// Some versions of CPython never report an automatic collection as a full one, so a small share of the
// partial collections is mirrored too.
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
  if (mirror == nullptr) return 0;
  if (const auto node = mirror->graph.find(handle)) Py_VISIT(mirror->shadows[*node]);
  return 0;
}

}  // namespace tenure::python
