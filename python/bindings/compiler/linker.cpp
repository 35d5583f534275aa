#include "tenure/linker.hpp"

#include "bindings/base/fields.hpp"
#include "bindings/compiler/convert.hpp"
#include "bindings/lifetime/resource.hpp"

namespace tenure::python {
namespace {

void construct(Linker* self, const nb::args& object_codes, LinkerOptionsLike options) {
  std::vector<ObjectCode> inputs;
  for (const nb::handle input : object_codes)
    inputs.push_back(expect<ObjectCode>(input, "each input of a Linker", "an ObjectCode"));
  new (self) Linker(inputs, to_linker_options(options));
}

}  // namespace

void bind_linker(nb::module_& module) {
  auto type = bind_resource<Linker>(module, "Linker", "Joins relocatable code of any type, with nvJitLink.");
  type.def("__init__", construct, "object_codes"_a, "options"_a = nb::none(),
           nb::sig("def __init__(self, *object_codes: ObjectCode, options: tenure.LinkerOptions | "
                   "dict[str, typing.Any] | None = None) -> None"),
           "The work is done here, so the inputs may be closed afterwards.")
      .def(
          "link",
          [](const Linker& self, StrLike target_type) { return self.link(to_code_type(target_type)); },
          "target_type"_a.none(),
          "Link to ``'cubin'``, or to ``'ptx'`` or ``'ltoir'`` if the options allow. An error carries the "
          "linker's log.")
      .def(
          "get_error_log", [](const Linker& self) { return from_text(self.error_log()); },
          "The link's errors. After ``link``, they can be read once it is closed too.")
      .def(
          "get_info_log", [](const Linker& self) { return from_text(self.info_log()); },
          "What else the link had to say, as with ``verbose`` or ``time``.")
      .def_static(
          "which_backend", [] { return from_backend(CompilerBackend::nvjitlink); },
          nb::sig("def which_backend() -> tenure.typing.CompilerBackendType"),
          "Which library links. That is always nvJitLink.")
      .def_prop_ro(
          "handle", handle_or_zero<Linker>,
          "An open nvJitLinkHandle with the same inputs, which ``link`` does not use. 0 once closed.");
  def_repr(type, [](const Linker& self) { return repr_of(detail::Access::record(self)->name()); });

  module.def(
      "_linker_flags",
      [](LinkerOptionsLike options) { return from_flags(to_linker_options(options).flags()); }, "options"_a,
      nb::sig("def _linker_flags(options: tenure.LinkerOptions) -> list[bytes]"));
}

}  // namespace tenure::python
