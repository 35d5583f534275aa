#include "bindings/compiler/convert.hpp"

#include <span>

#include "bindings/base/bytes.hpp"
#include "bindings/base/fields.hpp"
#include "code/image.hpp"
#include "compiler/options.hpp"

namespace tenure::python {
namespace {

// Each entry of a list becomes a flag. The limit only stops a sequence such as range(2**62) from being read.
constexpr std::size_t kMaxListLength = 65536;

bool is_list(nb::handle value) {
  return PySequence_Check(value.ptr()) != 0 && !nb::isinstance<nb::str>(value) &&
         !nb::isinstance<nb::bytes>(value);
}

void read(nb::handle value, const char* /*name*/, bool& field) { field = is_true(value); }
void read(nb::handle value, const char* /*name*/, std::optional<bool>& field) { field = is_true(value); }

void read(nb::handle value, const char* name, std::string& field) {
  if (value.is(Py_False)) return;
  // To NVRTC, "-" is the log.
  if (value.is(Py_True) && std::string_view(name) == "time") {
    field = "-";
    return;
  }
  field = PyLong_CheckExact(value.ptr()) ? str_of(value) : to_path(value, name);
}

void read(nb::handle value, const char* name, int& field) {
  const bool is_numeral = nb::isinstance<nb::str>(value) && is_true(value.attr("isdecimal")());
  if (!nb::try_cast(is_numeral ? nb::object(nb::int_(value)) : nb::borrow(value), field))
    throw_wrong_type(name, "a 32-bit integer", value);
}

void read(nb::handle value, const char* name, std::optional<int>& field) {
  read(value, name, field.emplace());
}

template <class Item>
void read(nb::handle value, const char* name, std::vector<Item>& field) {
  if (value.is(Py_False)) return;
  if (!is_list(value)) return read(value, name, field.emplace_back());
  for (const nb::handle item : value) {
    if (field.size() == kMaxListLength)
      throw std::invalid_argument(cat(name, " must have at most ", kMaxListLength, " entries"));
    read(item, name, field.emplace_back());
  }
}

std::string to_macro(nb::handle value) {
  if (nb::isinstance<nb::str>(value)) return to_bytes(value, "define_macro");
  const bool is_pair = nb::isinstance<nb::tuple>(value) && nb::len(value) == 2 &&
                       nb::isinstance<nb::str>(value[0]) && nb::isinstance<nb::str>(value[1]);
  if (!is_pair)
    throw Error(cat("define_macro takes a str, a (name, value) tuple of two, or a list of those, got ",
                    repr_of(value)));
  return cat(to_bytes(value[0], "define_macro"), "=", to_bytes(value[1], "define_macro"));
}

// A tuple that starts with a str is one (name, value) pair, not a list of macros.
std::vector<std::string> to_macros(nb::handle value) {
  const bool is_one = !is_list(value) || (nb::isinstance<nb::tuple>(value) && nb::len(value) > 0 &&
                                          nb::isinstance<nb::str>(value[0]));
  if (is_one) return {to_macro(value)};
  std::vector<std::string> macros;
  for (const nb::handle item : value) macros.push_back(to_macro(item));
  return macros;
}

std::vector<std::pair<std::string, std::string>> to_modules(nb::handle value) {
  if (!is_list(value)) throw_wrong_type("extra_sources", "a sequence of (name, source) tuples", value);
  std::vector<std::pair<std::string, std::string>> modules;
  for (const nb::handle item : value) {
    if (!nb::isinstance<nb::tuple>(item) || nb::len(item) != 2)
      throw_wrong_type("each of extra_sources", "a (name, source) tuple", item);
    if (!nb::isinstance<nb::str>(item[0])) throw_wrong_type("a name in extra_sources", "a str", item[0]);
    const auto& [name, source] =
        modules.emplace_back(to_bytes(item[0], "a name"), to_bytes(item[1], "a source in extra_sources"));
    if (source.empty())
      throw std::invalid_argument(cat("the source of '", name, "' in extra_sources is empty"));
  }
  return modules;
}

std::string lowered(StrLike value) { return to_bytes(nb::str(value.object).attr("lower")(), "a type"); }

template <class Options>
Options read_fields(nb::handle object, std::span<const detail::Field<Options>> fields,
                    std::string_view skipped = {}) {
  Options options;
  for (const auto& field : fields) {
    const nb::object value = object.attr(field.name);
    if (value.is_none() || field.name == skipped) continue;
    std::visit([&](auto member) { read(value, field.name, options.*member); }, field.member);
  }
  return options;
}

}  // namespace

std::vector<std::string> to_names(NamesLike value) {
  std::vector<std::string> names;
  if (value.is_none()) return names;
  if (nb::isinstance<nb::str>(value.object))
    throw_wrong_type("name_expressions", "a list of names", value.object);
  for (const nb::handle name : value.object) names.push_back(to_bytes(name, "each of name_expressions"));
  return names;
}

CodeType to_code_type(StrLike value) {
  const std::string name = lowered(value);
  for (const auto type : {CodeType::ptx, CodeType::cubin, CodeType::ltoir, CodeType::fatbin, CodeType::object,
                          CodeType::library}) {
    if (name == detail::name_of(type)) return type;
  }
  throw std::invalid_argument(
      cat("Unsupported target_type ", repr_of(name), ": it must be 'ptx', 'cubin' or 'ltoir'"));
}

SourceType to_source_type(StrLike value) {
  const std::string name = lowered(value);
  if (name == "c++") return SourceType::cxx;
  if (name == "ptx") return SourceType::ptx;
  if (name == "nvvm") return SourceType::nvvm;
  throw Error(cat("Unsupported code_type ", repr_of(name), ": it must be 'c++', 'ptx' or 'nvvm'"));
}

std::string to_source(BytesLike code, SourceType type) {
  if (type != SourceType::nvvm && !nb::isinstance<nb::str>(code.object))
    throw_wrong_type("C++ or PTX source", "a str", code.object);
  return to_bytes(code.object, "the source");
}

nb::object from_backend(CompilerBackend backend) { return from_enum(backend, "CompilerBackendType"); }

ProgramOptions to_program_options(ProgramOptionsLike value) {
  const nb::object object = to_options(value.object, "ProgramOptions");
  ProgramOptions options = read_fields(object, detail::program_fields(), "define_macro");
  if (const nb::object macros = object.attr("define_macro"); !macros.is_none())
    options.define_macro = to_macros(macros);
  if (const nb::object modules = object.attr("extra_sources"); !modules.is_none())
    options.extra_sources = to_modules(modules);
  return options;
}

LinkerOptions to_linker_options(LinkerOptionsLike value) {
  return read_fields(to_options(value.object, "LinkerOptions"), detail::linker_fields());
}

nb::list from_flags(const std::vector<std::string>& flags) {
  nb::list list;
  for (const std::string& flag : flags) list.append(from_bytes(flag));
  return list;
}

}  // namespace tenure::python
