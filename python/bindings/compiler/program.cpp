#include "tenure/program.hpp"

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/compiler/convert.hpp"
#include "bindings/compiler/program_cache.hpp"
#include "bindings/lifetime/resource.hpp"
#include "compiler/toolkit.hpp"

namespace tenure::python {
namespace {

constexpr auto kCacheName = nb::detail::const_name("tenure.utils.ProgramCacheResource");
using CacheLike = Raw<kCacheName>;

// Returns an empty string if cuda-pathfinder is missing or finds nothing. The runtime then searches by
// itself.
std::string ask_pathfinder(const char* function, const char* name) {
  std::string answer;
  with_python([&] {
    try {
      answer = to_path(nb::str(import_from("cuda.pathfinder", function)(name)), "a path");
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
    }
  });
  return answer;
}

std::vector<std::string> import_path() {
  std::vector<std::string> folders;
  with_python([&] {
    const nb::object path = nb::borrow(PySys_GetObject("path"));
    if (!path.is_valid() || !nb::isinstance<nb::list>(path)) return;
    for (const nb::handle entry : nb::tuple(path)) {
      if (nb::isinstance<nb::str>(entry) && nb::len(entry) > 0) folders.push_back(to_path(entry, "sys.path"));
    }
  });
  return folders;
}

constexpr detail::ToolkitFinder kPathfinder{
    .load = [](const char* name) { ask_pathfinder("load_nvidia_dynamic_lib", name); },
    .libdevice = [] { return ask_pathfinder("find_bitcode_lib", "device"); },
    .package_folders = import_path,
};

void construct_program(Program* self, BytesLike code, StrLike code_type, ProgramOptionsLike options) {
  const SourceType type = to_source_type(code_type);
  new (self) Program(to_source(code, type), type, to_program_options(options));
}

ObjectCode compile(const Program& self, StrLike target_type, NamesLike name_expressions, nb::handle logs,
                   CacheLike cache) {
  if (!logs.is_none() && !nb::hasattr(logs, "write"))
    throw_wrong_type("logs", "an object with write()", logs);
  std::string log;
  CompileOptions options{.name_expressions = to_names(name_expressions), .log = &log};
  std::optional<CacheArgument> given;
  if (!cache.is_none()) options.cache = &given.emplace(cache.object);
  ObjectCode code = self.compile(to_code_type(target_type), options);
  if (!logs.is_none() && !log.empty()) logs.attr("write")(from_text(log));
  return code;
}

nb::object pch_status(const Program& self) {
  const auto status = self.pch_status();
  return status ? from_enum(*status, "PCHStatusType") : nb::none();
}

nb::list program_flags(ProgramOptionsLike options, StrLike backend, StrLike target_type) {
  const std::string name = to_bytes(backend.object, "backend");
  if (name != "nvrtc" && name != "nvvm")
    throw std::invalid_argument(cat("Unknown backend ", repr_of(name), ": it must be 'nvrtc' or 'nvvm'"));
  const auto target = target_type.is_none() ? std::nullopt : std::optional(to_code_type(target_type));
  return from_flags(to_program_options(options).flags(
      name == "nvrtc" ? CompilerBackend::nvrtc : CompilerBackend::nvvm, target));
}

void def_info(nb::module_& module, const char* name, CompilerInfo (*get)()) {
  module.def(
      name,
      [get] {
        const CompilerInfo info = get();
        return nb::make_tuple(from_text(info.path), nb::make_tuple(info.major, info.minor));
      },
      nb::sig(cat("def ", name, "() -> tuple[str, tuple[int, int]]").c_str()),
      "That library's path and version. Loads it, if nothing has yet.");
}

}  // namespace

void bind_program(nb::module_& module) {
  detail::g_toolkit_finder.store(&kPathfinder);

  auto type = bind_resource<Program>(
      module, "Program",
      "Source code and its compiler: NVRTC for C++, NVVM for its IR, and the linker for PTX.");
  type.def("__init__", construct_program, "code"_a.none(), "code_type"_a.none(), "options"_a = nb::none(),
           "``code_type`` is ``'c++'``, ``'ptx'`` or ``'nvvm'``. Only NVVM IR may be bytes.")
      .def("compile", compile, "target_type"_a.none(), "name_expressions"_a.none() = nb::tuple(),
           "logs"_a = nb::none(), nb::kw_only(), "cache"_a = nb::none(),
           "Compile to ``'ptx'``, ``'cubin'`` or ``'ltoir'``. An error carries the compiler's log.\n\n"
           "``name_expressions`` are C++ names, such as templates' instances, for ``get_kernel`` to take\n"
           "as they are written. ``logs.write`` gets the warnings. What ``cache`` has is not compiled\n"
           "again, and logs nothing.")
      .def_prop_ro(
          "backend", [](const Program& self) { return from_backend(self.backend()); },
          nb::sig("def backend(self) -> tenure.typing.CompilerBackendType"), "Which compiler this is.")
      .def_prop_ro("pch_status", pch_status,
                   nb::sig("def pch_status(self) -> tenure.typing.PCHStatusType | None"),
                   "What became of the precompiled header that the last compilation was to make, if any.")
      .def_prop_ro("handle", handle_or_zero<Program>,
                   "The nvrtcProgram, nvvmProgram or nvJitLinkHandle, or 0 once closed.");
  def_repr(type, [](const Program& self) {
    return cat(repr_of(detail::Access::record(self)->name()), " backend='",
               str_of(from_backend(self.backend())), "'");
  });

  module.def("_suitable_cuda_major", detail::suitable_cuda_major);
  def_info(module, "nvrtc_info", nvrtc_info);
  def_info(module, "nvjitlink_info", nvjitlink_info);
  def_info(module, "nvvm_info", nvvm_info);
  module.def(
      "_check_program_options", [](ProgramOptionsLike options) { to_program_options(options); }, "options"_a);
  module.def("_program_flags", program_flags, "options"_a, "backend"_a, "target_type"_a.none(),
             nb::sig("def _program_flags(options: tenure.ProgramOptions, backend: str, target_type: str | "
                     "None) -> list[bytes]"));
}

}  // namespace tenure::python
