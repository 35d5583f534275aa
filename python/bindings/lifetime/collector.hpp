// Note [Collector]
// A Python object that we keep may be reached by many handles, through resources that hold each other, and by
// work in flight. No single wrapper can claim its reference in tp_traverse. So for the length of a full
// collection we mirror the resources that lead to Python objects. Each gets a shadow, a Python object with
// one reference for each of its handles and holds, and one more. Wrappers visit their resource's shadow, and
// shadows those of what they keep; whatever C++ holds is then left over, and keeps the shadow reachable. The
// last reference stands for pending work: a shadow cancels it, by visiting itself, only while there is none.
//
// Other threads go on launching during a collection, so an edge must not depend on what they do: the
// collector would subtract it in one pass and miss it in the next. Only the visit to itself may, since no
// later pass needs that.
//
// HolderGraph, in interop/holder_graph.hpp, decides on the nodes, the edges and the counts. Only the shadows
// are here.
#pragma once

#include <nanobind/nanobind.h>

#include "tenure/handle.hpp"

namespace tenure::python {

// Makes the collections from now on build a mirror.
void watch_collections();
// Builds a mirror that stays, because the collections of module teardown run no callbacks.
void prepare_last_collections() noexcept;

// Visits the shadow of the handle's resource, if it has one. A wrapper's tp_traverse calls this.
int visit_handle(const Handle& handle, visitproc visit, void* arg) noexcept;

}  // namespace tenure::python
