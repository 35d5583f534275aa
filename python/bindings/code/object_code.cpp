#include "code/object_code.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings/base/imports.hpp"
#include "bindings/compiler/convert.hpp"
#include "bindings/lifetime/resource.hpp"
#include "code/image.hpp"
#include "lifetime/embedding.hpp"
#include "tenure/buffer.hpp"

namespace tenure::python {
namespace {

constexpr auto kModuleName = nb::detail::const_name("bytes | bytearray | str | os.PathLike[str]");
constexpr auto kSymbolName = nb::detail::const_name("str | bytes");
constexpr auto kMappingName = nb::detail::const_name("collections.abc.Mapping[str, str | bytes]");
using ModuleLike = Raw<kModuleName>;
using SymbolLike = Raw<kSymbolName>;
using MappingLike = Raw<kMappingName>;

detail::ObjectCodeImpl& record(const ObjectCode& code) { return detail::peek<detail::ObjectCodeImpl>(code); }

// Tells PTX text from a path, which never contains both a line break and PTX's first directive.
bool is_ptx_text(nb::handle module) {
  return nb::isinstance<nb::str>(module) && is_true(module.attr("__contains__")("\n")) &&
         is_true(module.attr("__contains__")(".version"));
}

ObjectCode from_module(CodeType type, nb::handle module, nb::handle name, nb::handle mapping,
                       std::string path = {}) {
  if (!nb::isinstance<nb::str>(name) && !name.is_none()) throw_wrong_type("name", "a str", name);
  if (!mapping.is_none() && !nb::hasattr(mapping, "items"))
    throw_wrong_type("symbol_mapping", "a dict", mapping);
  ObjectCode::Options options{.name = name.is_none() ? "" : to_bytes(name, "name"), .path = std::move(path)};
  bool symbols_are_text = false;
  for (const nb::handle item : mapping.is_none() ? nb::tuple() : nb::tuple(mapping.attr("items")())) {
    options.symbol_mapping[to_bytes(item[0], "a key of symbol_mapping")] =
        to_bytes(item[1], "a value of symbol_mapping");
    symbols_are_text = nb::isinstance<nb::str>(item[1]);
  }
  auto bytes = type == CodeType::ptx && is_ptx_text(module) ? to_bytes(module, "module") : try_bytes(module);
  if (!bytes && !nb::isinstance<nb::str>(module) && !nb::hasattr(module, "__fspath__"))
    throw_wrong_type("module", "bytes or a path", module);
  ObjectCode code = bytes ? ObjectCode(type, *std::move(bytes), std::move(options))
                          : ObjectCode::from_file(type, to_path(module, "module"), std::move(options));
  record(code).symbols_were_text = symbols_are_text;
  return code;
}

nb::dict symbol_mapping(const ObjectCode& self) {
  nb::dict mapping;
  for (const auto& [name, symbol] : self.symbol_mapping())
    mapping[from_path(name)] =
        record(self).symbols_were_text ? nb::object(from_path(symbol)) : from_bytes(symbol);
  return mapping;
}

// The file's contents go into a pickle, since the file may not be there for whoever loads it.
nb::tuple reduce_code(const ObjectCode& self) {
  detail::require_open(self);
  return nb::make_tuple(import_from("tenure._pickling", "restore_object_code"),
                        nb::make_tuple(detail::name_of(self.code_type()), from_bytes(self.code()),
                                       from_path(self.name()), symbol_mapping(self), from_path(self.path())));
}

void def_constructor(nb::class_<ObjectCode>& type, CodeType code_type, const char* what) {
  type.def_static(
      cat("from_", detail::name_of(code_type)).c_str(),
      [code_type](ModuleLike module, StrLike name, MappingLike mapping) {
        return from_module(code_type, module.object, name.object, mapping.object);
      },
      "module"_a.none(), nb::kw_only(), "name"_a.none() = "", "symbol_mapping"_a = nb::none(),
      cat(what,
          "\n\n``module`` is the bytes, or the path of a file, which is read now.\n"
          "``symbol_mapping`` leads from the names that ``get_kernel`` is to take to the symbols.")
          .c_str());
}

}  // namespace

void bind_object_code(nb::module_& module) {
  auto type = bind_resource<ObjectCode>(module, "ObjectCode",
                                        "Compiled code. It is loaded when a kernel is first asked for.");
  refuse_construction(type, "Program.compile(), Linker.link() or one of the from_ methods");
  def_constructor(type, CodeType::cubin, "Machine code for one architecture.");
  def_constructor(type, CodeType::ptx, "PTX, which may also be given as a str of its text.");
  def_constructor(type, CodeType::fatbin, "A fat binary, with code for several architectures.");
  def_constructor(type, CodeType::ltoir, "LTO IR, for a Linker.");
  def_constructor(type, CodeType::object, "A host object file with device code in it, for a Linker.");
  def_constructor(type, CodeType::library, "A static library with device code in it, for a Linker.");
  type.def(
          "get_kernel",
          [](const ObjectCode& self, SymbolLike name, const std::optional<std::string>& signature) {
            const Kernel kernel = self.get_kernel(to_bytes(name.object, "name"));
            return signature ? kernel.with_signature(*signature) : kernel;
          },
          "name"_a.none(), "signature"_a = nb::none(),
          "The kernel with that symbol, or with that name in ``symbol_mapping``.\n\n"
          "``signature`` declares its parameters' types, as in ``Kernel.with_signature``.")
      .def(
          "get_global",
          [](const ObjectCode& self, SymbolLike name) {
            return self.get_global(to_bytes(name.object, "name"));
          },
          "name"_a.none(),
          "A buffer over a ``__device__``, ``__constant__`` or ``__managed__`` variable, on the current\n"
          "device. It keeps the code loaded.")
      .def(
          "get_module", [](const ObjectCode& self) { return address_of(self.get_module()); },
          "The code's CUmodule in the current context. It is valid as long as this object is.")
      .def_prop_ro(
          "handle", [](const ObjectCode& self) { return address_of(self.handle()); },
          "The CUlibrary. Loads the code, if nothing has yet.")
      .def_prop_ro(
          "code",
          [](const ObjectCode& self) {
            return self.path().empty() ? nb::object(from_bytes(self.code())) : from_path(self.path());
          },
          nb::sig("def code(self) -> bytes | str"),
          "The bytes, or the path if it was made from one. A cubin that Tenure made ends with its PTX.")
      .def_prop_ro(
          "code_type", [](const ObjectCode& self) { return detail::name_of(self.code_type()); },
          "Such as ``'cubin'``.")
      .def_prop_ro(
          "name", [](const ObjectCode& self) { return from_path(self.name()); },
          "What it is called in messages.")
      .def_prop_ro("symbol_mapping", symbol_mapping,
                   nb::sig("def symbol_mapping(self) -> dict[str, str | bytes]"),
                   "A copy of the map from name expressions to symbols.")
      .def("__reduce__", reduce_code, nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"))
      .def_static("_restore",
                  [](StrLike code_type, BytesLike code, StrLike name, MappingLike mapping, StrLike path) {
                    return from_module(to_code_type(code_type), code.object, name.object, mapping.object,
                                       to_path(path.object, "path"));
                  });
  def_equality(type, identity);
  def_repr(type, [](const ObjectCode& self) {
    return cat(repr_of(self.name().empty() ? self.path() : self.name()), " code_type='",
               detail::name_of(self.code_type()), "'");
  });
}

}  // namespace tenure::python
