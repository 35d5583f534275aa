// Binds the stores behind the caches of tenure.utils. The caches themselves are Python classes, so that users
// can derive from them.
#include "bindings/compiler/program_cache.hpp"

#include <nanobind/stl/optional.h>

#include <system_error>

#include "base/warning.hpp"
#include "bindings/base/bytes.hpp"
#include "bindings/base/imports.hpp"
#include "bindings/compiler/convert.hpp"
#include "bindings/lifetime/resource.hpp"
#include "lifetime/embedding.hpp"
#include "tenure/object_code.hpp"

namespace tenure::python {
namespace {

using Limit = std::optional<std::uint64_t>;

template <class Call>
auto with_os_errors(Call call) {
  try {
    return call();
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), from_text(error.what())).ptr());
    throw nb::python_error();
  }
}

std::string to_key(BytesLike key) { return to_bytes(key.object, "a cache's key"); }

std::string to_value(nb::handle value) {
  if (nb::isinstance<ObjectCode>(value)) {
    const auto& code = nb::cast<const ObjectCode&>(value);
    detail::require_open(code);
    return code.code();
  }
  auto bytes = try_bytes(value);
  if (!bytes) throw_wrong_type("a cache's value", "bytes-like or an ObjectCode", value);
  return *std::move(bytes);
}

template <class Cache>
nb::class_<Cache> bind_store(nb::module_& module, const char* name) {
  return nb::class_<Cache>(module, name)
      .def(
          "get",
          [](Cache& self, BytesLike key) {
            const auto value = self.get(to_key(key));
            return value ? std::optional(from_bytes(*value)) : std::nullopt;
          },
          "key"_a.none())
      .def(
          "put", [](Cache& self, BytesLike key, nb::handle value) { self.put(to_key(key), to_value(value)); },
          "key"_a.none(), "value"_a.none())
      .def(
          "erase",
          [](Cache& self, BytesLike key) { return with_os_errors([&] { return self.erase(to_key(key)); }); },
          "key"_a.none())
      .def("size", &Cache::size)
      .def("clear", [](Cache& self) { with_os_errors([&] { self.clear(); }); });
}

nb::bytes cache_key(BytesLike code, StrLike code_type, ProgramOptionsLike options, StrLike target_type,
                    NamesLike name_expressions, BytesLike extra_digest) {
  const SourceType type = to_source_type(code_type);
  CacheKeyOptions more{.name_expressions = to_names(name_expressions)};
  if (!extra_digest.is_none()) more.extra_digest = to_bytes(extra_digest.object, "extra_digest");
  return from_bytes(make_program_cache_key(to_source(code, type), type, to_program_options(options),
                                           to_code_type(target_type), more));
}

}  // namespace

CacheArgument::CacheArgument(nb::handle object) : object_(object) {
  if (!nb::isinstance(object, import_from("tenure.utils", "ProgramCacheResource")))
    throw_wrong_type("cache", "a tenure.utils.ProgramCacheResource", object);
}

std::optional<std::string> CacheArgument::get(std::string_view key) {
  const nb::object value = object_.attr("get")(from_bytes(key));
  return value.is_none() ? std::nullopt : std::optional(to_value(value));
}

// An OSError, such as a full disk, is only a warning here, as it is for Tenure's own caches.
void CacheArgument::put(std::string_view key, std::string_view value) {
  try {
    object_[from_bytes(key)] = from_bytes(value);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_OSError)) throw;
    detail::warn(cat("the program cache cannot be written: ", repr_of(error.value())));
  }
}

void bind_program_cache(nb::module_& module) {
  bind_store<InMemoryProgramCache>(module, "_MemoryStore").def(nb::init<Limit>(), "limit"_a.none());
  bind_store<FileStreamProgramCache>(module, "_FileStore")
      .def(
          "__init__",
          [](FileStreamProgramCache* self, BytesLike path, Limit limit) {
            with_os_errors([&] { new (self) FileStreamProgramCache(to_path(path.object, "path"), limit); });
          },
          "path"_a, "limit"_a.none())
      .def_prop_ro("path", [](const FileStreamProgramCache& self) { return from_path(self.path()); });
  module.def("_program_cache_key", cache_key, "code"_a.none(), "code_type"_a.none(), "options"_a.none(),
             "target_type"_a.none(), "name_expressions"_a.none(), "extra_digest"_a.none());
}

}  // namespace tenure::python
