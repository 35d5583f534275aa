// Handles are numbers that index a table, so that a dead or invented one can never crash us. As on the real
// driver, the next object of a kind takes the handle that died last.
#pragma once

#include "driver/base/api.hpp"

namespace sim {

enum class Kind {
  context,
  green_context,
  resource_description,
  stream,
  event,
  pool,
  physical_memory,
  array,
  mipmapped_array,
  texture,
  surface,
  library,
  module,
  kernel,
  function,
  graph,
  node,
  executable,
  user_object,
  graphics_resource,
  count
};

struct Context;

struct Object {
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
  // Called as the handle dies. Pending work may keep the object for longer.
  virtual void close() {}

  std::uint64_t handle = 0;        // Zero while it has none.
  const Context* owner = nullptr;  // The context whose end closes it.
};

template <class Handle>
Handle handle_as(std::uint64_t handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<Handle>(handle);
  } else {
    return handle;
  }
}

inline std::uint64_t number_of(const void* handle) { return address_of(handle); }
inline std::uint64_t number_of(std::uint64_t handle) { return handle; }

std::uint64_t open_handle(Kind kind, std::shared_ptr<Object> object);
// Gives the handle of a live object to its successor.
void pass_handle(const Object& from, std::shared_ptr<Object> to);
void close_handle(std::uint64_t handle);
void close_handles_of(const Context& context);
bool is_kind(Kind kind, std::uint64_t handle);
// Fails for a handle that was never given out, and reports one that has died.
const std::shared_ptr<Object>& object_of(Kind kind, std::uint64_t handle);

template <class T>
typename T::Handle handle_of(const T& object) {
  return handle_as<typename T::Handle>(object.handle);
}

template <class T>
typename T::Handle publish(const std::shared_ptr<T>& object) {
  return handle_as<typename T::Handle>(open_handle(T::kind, object));
}

template <class T>
std::shared_ptr<T> lookup(typename T::Handle handle) {
  return std::static_pointer_cast<T>(object_of(T::kind, number_of(handle)));
}

}  // namespace sim
