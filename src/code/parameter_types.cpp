#include "code/parameter_types.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>
#include <utility>

#include "base/text.hpp"
#include "code/ptx_tokens.hpp"
#include "platform/demangle.hpp"

namespace tenure::detail {
namespace {

using Code = DataType::Code;
using Words = std::vector<std::string_view>;

constexpr DataType integer(std::uint8_t bits) { return {Code::signed_integer, bits}; }
constexpr DataType natural(std::uint8_t bits) { return {Code::unsigned_integer, bits}; }
constexpr DataType real(std::uint8_t bits, std::uint16_t lanes = 1) { return {Code::floating, bits, lanes}; }
constexpr DataType bfloat(std::uint16_t lanes) { return {Code::bfloat, 16, lanes}; }
constexpr DataType complex(std::uint8_t bits) { return {Code::complex, bits}; }

struct NamedType {
  std::string_view name;
  DataType type;
};

// clang-format off
constexpr NamedType kTypes[] = {
    {"bool", {Code::boolean, 8}}, {"float", real(32)}, {"double", real(64)}, {"byte", natural(8)},
    {"int8_t", integer(8)}, {"int16_t", integer(16)}, {"int32_t", integer(32)}, {"int64_t", integer(64)},
    {"uint8_t", natural(8)}, {"uint16_t", natural(16)}, {"uint32_t", natural(32)}, {"uint64_t", natural(64)},
    {"size_t", natural(64)}, {"uintptr_t", natural(64)}, {"ptrdiff_t", integer(64)}, {"intptr_t", integer(64)},
    {"__half", real(16)}, {"half", real(16)}, {"__half2", real(16, 2)}, {"half2", real(16, 2)},
    {"__nv_bfloat16", bfloat(1)}, {"nv_bfloat16", bfloat(1)},
    {"__nv_bfloat162", bfloat(2)}, {"nv_bfloat162", bfloat(2)},
    {"__nv_fp8_e4m3", kFloat8E4M3}, {"__nv_fp8_e5m2", kFloat8E5M2}, {"__nv_fp8_e8m0", kFloat8E8M0},
    {"complex<float>", complex(64)}, {"cuComplex", complex(64)}, {"cuFloatComplex", complex(64)},
    {"complex<double>", complex(128)}, {"cuDoubleComplex", complex(128)},
    {"dim3", {Code::unsigned_integer, 32, 3}},
};
// CUDA's vector types are these names with a number of lanes. Without one, they are the usual typedefs.
constexpr NamedType kLanes[] = {
    {"char", integer(8)}, {"short", integer(16)}, {"int", integer(32)}, {"long", integer(64)},
    {"uchar", natural(8)}, {"ushort", natural(16)}, {"uint", natural(32)}, {"ulong", natural(64)},
    {"longlong", integer(64)}, {"ulonglong", natural(64)}, {"float", real(32)}, {"double", real(64)},
};
// clang-format on

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool is_identifier(std::string_view word) {
  return std::isalpha(static_cast<unsigned char>(word[0])) != 0 || word[0] == '_';
}

bool is_integer_keyword(std::string_view word) {
  return is_among(word, {"signed", "unsigned", "char", "short", "int", "long"});
}

std::optional<DataType> type_named(std::string_view name) {
  // The libraries' types may lie in inline namespaces, which a mangled name spells out.
  if (is_among(name.substr(0, name.find("::")), {"std", "cuda", "thrust"}))
    name.remove_prefix(name.substr(0, name.find('<')).rfind(':') + 1);
  if (const auto* known = std::ranges::find(kTypes, name, &NamedType::name); known != std::end(kTypes))
    return known->type;
  const bool is_vector = !name.empty() && name.back() >= '1' && name.back() <= '4';
  const auto* lane =
      std::ranges::find(kLanes, name.substr(0, name.size() - (is_vector ? 1 : 0)), &NamedType::name);
  if (lane == std::end(kLanes)) return std::nullopt;
  return DataType{lane->type.code, lane->type.bits,
                  static_cast<std::uint16_t>(is_vector ? name.back() - '0' : 1)};
}

DataType integer_type(const Words& keywords) {
  const auto has = [&](std::string_view word) { return std::ranges::count(keywords, word) > 0; };
  DataType type = has("unsigned") ? natural(32) : integer(32);
  if (has("char")) type.bits = 8;
  if (has("short")) type.bits = 16;
  if (has("long")) type.bits = 64;
  return type;
}

int nesting_of(char letter) {
  if (letter == '<' || letter == '(' || letter == '[') return 1;
  return letter == '>' || letter == ')' || letter == ']' ? -1 : 0;
}

// One parameter's declaration, taken apart.
struct Declaration {
  explicit Declaration(std::string_view text) {
    // An array is a pointer to its elements, however many dimensions it has.
    const std::size_t bracket = text.ends_with(']') && text.find('(') == std::string_view::npos
                                    ? text.find('[')
                                    : std::string_view::npos;
    Tokens tokens(text.substr(0, bracket));
    int depth = 0;
    for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
      if (depth > 0 || token == "<" || token == ":" || (name.ends_with(':') && is_identifier(token))) {
        name += token;
        depth += nesting_of(token[0]);
      } else {
        read(token);
      }
    }
    if (bracket != std::string_view::npos) add_indirection();
    is_valid &= depth == 0 && name.empty() != integer_keywords.empty() && !name.ends_with(':');
  }

  void add_indirection() {
    points_to_const = std::exchange(is_const, false);
    ++indirections;
  }

  void read(std::string_view token) {
    if (token == "*") {
      is_valid &= !has_parameter_name;
      add_indirection();
    } else if (token == "const") {
      is_const = true;
    } else if (is_among(token, {"struct", "class", "union", "enum"})) {
      is_users_own = true;
    } else if (is_among(token, {"volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__"})) {
      return;
    } else if (is_integer_keyword(token)) {
      is_valid &= !has_parameter_name && indirections == 0;
      integer_keywords.push_back(token);
    } else if (name.empty() && integer_keywords.empty()) {
      is_valid &= is_identifier(token) && indirections == 0;
      name = token;
    } else {
      // A type in the place of the parameter's name shows that a comma is missing.
      is_valid &=
          is_identifier(token) && !has_parameter_name && !is_among(token, {"float", "double", "bool"});
      has_parameter_name = true;
    }
  }

  std::string name;  // Of the type, unless it is spelled with integer_keywords.
  Words integer_keywords;
  int indirections = 0;
  bool is_const = false;
  bool points_to_const = false;
  bool is_users_own = false;
  bool has_parameter_name = false;
  bool is_valid = true;
};

ParameterType type_of(std::string_view text, const Declaration& declaration) {
  ParameterType type{std::string(text)};
  if (!declaration.is_valid) return type;
  const auto named =
      declaration.name.empty() ? integer_type(declaration.integer_keywords) : type_named(declaration.name);
  if (named) {
    type.element = *named;
    type.kind = kind_of(*named);
  }
  if (declaration.indirections == 0) return type;
  const bool is_byte = type.element == integer(8) || type.element == natural(8);
  if (is_byte || declaration.indirections > 1) type.element.bits = 0;
  type.kind = ParameterKind::pointer;
  type.is_writable = !declaration.points_to_const;
  return type;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string without_comments(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; (at = std::min(text.find("//"), text.find("/*"))) != std::string_view::npos;) {
    const std::string_view closer = text[at + 1] == '/' ? "\n" : "*/";
    const std::size_t end = text.find(closer, at + 2);
    result += cat(text.substr(0, at), " ");
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + closer.size());
  }
  return cat(result, text);
}

Words split_parameters(std::string_view list) {
  if (is_among(trimmed(list), {"", "void"})) return {};
  Words parameters;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t at = 0; at < list.size(); ++at) {
    depth += nesting_of(list[at]);
    if (list[at] != ',' || depth != 0) continue;
    parameters.push_back(trimmed(list.substr(start, at - start)));
    start = at + 1;
  }
  parameters.push_back(trimmed(list.substr(start)));
  return parameters;
}

// A misspelled type would pass for a struct, and so turn the checks off.
bool looks_built_in(const Declaration& declaration) {
  const auto is_plain = [](unsigned char letter) {
    return std::islower(letter) != 0 || std::isdigit(letter) != 0;
  };
  return !declaration.is_users_own && !declaration.name.empty() &&
         std::ranges::all_of(declaration.name, is_plain);
}

}  // namespace

std::vector<ParameterType> parse_signature(std::string_view signature) {
  std::vector<ParameterType> types;
  const std::string plain = without_comments(signature);
  std::string_view list = trimmed(plain);
  if (list.starts_with('(') && list.ends_with(')')) list = list.substr(1, list.size() - 2);
  for (const std::string_view text : split_parameters(list)) {
    const Declaration declaration(text);
    const std::string where = cat("parameter ", types.size() + 1, " of the signature");
    if (!declaration.is_valid || (declaration.name == "void" && declaration.indirections == 0))
      throw std::invalid_argument(
          cat(where, ", '", text, "', is not a type such as 'int' or 'const float*'"));
    if (looks_built_in(declaration) && declaration.name != "void" && !type_named(declaration.name)) {
      throw std::invalid_argument(cat(where, " has the unknown type '", declaration.name,
                                      "'. Use C++'s name for it, or write 'struct ", declaration.name,
                                      "' if that is a type of your own"));
    }
    types.push_back(type_of(text, declaration));
  }
  return types;
}

std::optional<std::vector<ParameterType>> types_in_symbol(const std::string& symbol) {
  const std::string function = symbol.starts_with("_Z") ? demangle(symbol) : "";
  if (!function.ends_with(')')) return std::nullopt;
  std::size_t open = function.size() - 1;
  for (int depth = 1; depth > 0 && open > 0;) {
    --open;
    depth += static_cast<int>(function[open] == ')') - static_cast<int>(function[open] == '(');
  }
  std::vector<ParameterType> types;
  const std::string list = function.substr(open + 1, function.size() - open - 2);
  for (const std::string_view text : split_parameters(list))
    types.push_back(type_of(text, Declaration(text)));
  return types;
}

ParameterKind kind_of(DataType type) noexcept {
  if (type.lanes != 1 || type.bits < 8) return ParameterKind::aggregate;
  switch (type.code) {
    case Code::signed_integer:
    case Code::unsigned_integer:
    case Code::boolean: return ParameterKind::integer;
    case Code::floating:
    case Code::bfloat: return ParameterKind::floating;
    case Code::complex: return ParameterKind::complex;
    default:
      return type == kFloat8E4M3 || type == kFloat8E5M2 ? ParameterKind::floating : ParameterKind::aggregate;
  }
}

bool is_array_for(DataType wanted, DataType given) noexcept {
  // A struct's fields are not known, and the array interfaces call bfloat16 and fp8 opaque too.
  if (given.code == Code::opaque) return given.size() == wanted.size();
  // CUDA's complex types are float2 and double2 by another name.
  if (given.code == Code::complex && wanted.code == Code::floating)
    return wanted.lanes % 2 == 0 && given.bits == 2 * wanted.bits;
  return given.code == wanted.code && given.bits == wanted.bits;
}

std::string describe(DataType type) {
  constexpr std::array kFamilies{"int", "uint", "float", "", "bfloat", "complex"};
  constexpr std::array kFloat8s{"e3m4",     "e4m3", "e4m3b11fnuz", "e4m3fn",
                                "e4m3fnuz", "e5m2", "e5m2fnuz",    "e8m0fnu"};
  const auto code = static_cast<std::size_t>(type.code);
  if (type.code == Code::opaque) return cat(type.size(), "-byte elements");
  if (type.code == Code::boolean) return "bool";
  if (code < kFamilies.size()) return cat(kFamilies[code], int{type.bits});
  const std::size_t float8 = code - static_cast<std::size_t>(Code::boolean) - 1;
  return float8 < kFloat8s.size() ? cat("float8_", kFloat8s[float8]) : cat("DLPack's type ", code);
}

}  // namespace tenure::detail
