#include "texture/creation_arguments.hpp"

#include "texture/texture.hpp"

namespace tenure::detail {

void set_creation_arguments(const Handle& object, Owner arguments) {
  acquire<Bindless>(object)->set_arguments(std::move(arguments));
}

Owner creation_arguments(const Handle& object) { return acquire<Bindless>(object)->arguments(); }

}  // namespace tenure::detail
