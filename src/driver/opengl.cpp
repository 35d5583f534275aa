#include "driver/opengl.hpp"

#include <array>
#include <utility>

#include "base/interpreter.hpp"
#include "driver/library.hpp"
#include "platform/shared_library.hpp"

namespace tenure::detail {

GlContext GlContext::current() {
  const GilRelease gil_release;
  const std::array<std::pair<const char*, const char*>, 4> getters{{
      {DriverLibrary::get().path().c_str(), "tenureSimGlGetCurrent"},
      {"libEGL.so.1", "eglGetCurrentContext"},
      {"libGLX.so.0", "glXGetCurrentContext"},
      {"libGL.so.1", "glXGetCurrentContext"},
  }};
  for (const auto& [name, function] : getters) {
    const auto library = SharedLibrary::find_loaded(name);
    GlContext found;
    found.ask_ = reinterpret_cast<void* (*)()>(library ? library.symbol(function) : nullptr);
    found.handle_ = found.ask_ != nullptr ? found.ask_() : nullptr;
    if (found.handle_ != nullptr) return found;
  }
  return {};
}

}  // namespace tenure::detail
