#include "bindings/lifetime/resource.hpp"

#include "base/warning.hpp"
#include "bindings/base/bytes.hpp"
#include "tenure/error.hpp"

namespace tenure::python {

void close_on_exit(const Handle& handle, nb::handle in_flight) {
  try {
    handle.close();
  } catch (const std::exception& error) {
    const auto* from_python = dynamic_cast<const PythonError*>(&error);
    if (in_flight.is_none() || (from_python != nullptr && from_python->is_interrupt())) throw;
    const char* kind = detail::Access::record(handle)->kind();
    // Python prints neither a GeneratorExit nor a SystemExit, so a note on one would be lost.
    if (nb::isinstance(in_flight, PyExc_GeneratorExit) || nb::isinstance(in_flight, PyExc_SystemExit))
      return detail::warn(cat("closing a ", kind), std::current_exception());
    // This does the work of add_note(), which Python 3.10 lacks.
    if (!nb::hasattr(in_flight, "__notes__")) in_flight.attr("__notes__") = nb::list();
    const std::string note = cat("Closing the ", kind, " of this with block failed too: ", error.what());
    in_flight.attr("__notes__").attr("append")(note.c_str());
  }
}

void refuse_construction(nb::handle type, const char* source) {
  const std::string message =
      cat(str_of(type.attr("__name__")), " objects cannot be created directly; get one from ", source);
  nb::cpp_function_def(
      [message](nb::handle, const nb::args&, const nb::kwargs&) { throw Error(message); }, nb::scope(type),
      nb::name("__init__"), nb::is_method(),
      nb::sig("def __init__(self, *args: typing.NoReturn, **kwargs: typing.NoReturn) -> None"));
}

}  // namespace tenure::python
