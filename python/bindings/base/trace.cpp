#include "bindings/base/trace.hpp"

#include <nanobind/nanobind.h>

#include <mutex>
#include <unordered_set>

#include "base/launch_blocking.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/tracing.hpp"

namespace tenure::python {
namespace {

namespace nb = nanobind;

constexpr int kMaxFrames = 8;

struct Lines {
  std::mutex mutex;
  std::unordered_set<std::string> all;
  std::string package;  // The folder of Tenure's package, with a trailing slash.
};

constinit thread_local const char* t_line = nullptr;

std::string path_of(nb::handle name) {
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(name.ptr(), "utf-8", "backslashreplace"));
  return bytes.is_valid() ? bytes.c_str() : "?";
}

// See frames_of() for the form of the result.
const char* current_line() {
  auto& lines = detail::immortal<Lines>();
  std::string origin;
  int count = 0;
  for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
       frame.is_valid() && count < kMaxFrames;) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
    const std::string path = path_of(reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename);
    if (!path.starts_with(lines.package)) {
      origin += detail::cat(path, ":", PyFrame_GetLineNumber(raw)) + '\0';
      ++count;
    }
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  if (origin.empty()) return nullptr;
  const std::lock_guard lock(lines.mutex);
  return lines.all.insert(origin).first->c_str();
}

}  // namespace

bool init_tracing() {
  if (!detail::is_tracing() && !detail::is_launch_blocking()) return false;
  const std::string path = path_of(nb::object(nb::module_::import_("tenure").attr("__file__")));
  detail::immortal<Lines>().package = path.substr(0, path.rfind('/') + 1);
  return true;
}

void remember_line() noexcept {
  if (detail::phase() == detail::Phase::forked) return;
  const nb::error_scope pending;
#if PY_VERSION_HEX < 0x030C0000
  // Before Python 3.12, creating a frame object can start a collection, which would run user code in the
  // middle of a call into the runtime.
  const bool collects = PyGC_Disable() != 0;
  t_line = current_line();
  if (collects) PyGC_Enable();
#else
  t_line = current_line();
#endif
}

const char* remembered_line() noexcept { return t_line; }

}  // namespace tenure::python
