#include "code/signature.hpp"

#include <algorithm>
#include <cctype>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "code/fatbin.hpp"
#include "code/ptx_tokens.hpp"

namespace tenure::detail {
namespace {

// Narrows a parameter's kind by one token of its declaration.
ParameterKind refine(ParameterKind kind, std::string_view token) {
  if (token == "[") return ParameterKind::aggregate;
  if (token.starts_with(".ptr")) return ParameterKind::pointer;
  if (token == ".f32" || token == ".f64") return ParameterKind::floating;
  const bool integer = token.size() > 2 && (token.starts_with(".u") || token.starts_with(".s")) &&
                       std::isdigit(static_cast<unsigned char>(token[2])) != 0;
  return integer ? ParameterKind::integer : kind;
}

// The parameters that the body loads, and then uses as an address or converts to one. Code that is not
// optimized copies a value from register to register first.
std::unordered_set<std::string_view> pointers_in_body(Tokens& tokens) {
  std::unordered_map<std::string_view, std::string_view> loaded_from;
  std::unordered_set<std::string_view> pointers;
  const auto note_address = [&](std::string_view name) {
    if (const auto source = loaded_from.find(name); source != loaded_from.end())
      pointers.insert(source->second);
  };
  int depth = 0;
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == "{") ++depth;
    if (token == "}") --depth;
    if ((token == "}" || token == ";") && depth == 0) break;
    // The brackets of a texture or a surface instruction hold a handle, and then a comma.
    if (token == "[") {
      const std::string_view base = tokens.next();
      if (tokens.next() != ",") note_address(base);
    }
    const bool load = token == "ld.param.u64" || token == "ld.param.b64";
    const bool copy = token == "mov.u64" || token == "mov.b64";
    if (!load && !copy && token != "cvta.to.global.u64") continue;
    const std::string_view target = tokens.next();
    if (target == "{") ++depth;
    if (tokens.next() != ",") continue;
    const std::string_view source = tokens.next();
    if (source == "{") ++depth;
    if (load) {
      loaded_from[target] = tokens.next();
    } else if (!copy) {
      note_address(source);
    } else if (const auto known = loaded_from.find(source); known != loaded_from.end()) {
      loaded_from.try_emplace(target, known->second);
    }
  }
  return pointers;
}

// Returns the 16-bit floating-point type as which an instruction reads the operand at `index`, if it does.
std::optional<DataType> narrow_type_read(std::span<const std::string_view> instruction, std::size_t index) {
  constexpr DataType kHalf{DataType::Code::floating, 16};
  constexpr DataType kBfloat{DataType::Code::bfloat, 16};
  if (instruction[0].ends_with(".f16")) return kHalf;
  if (instruction[0].ends_with(".bf16")) return kBfloat;
  // Before sm_90, a bfloat16 becomes a float by being given a lower half of zero.
  if (instruction[0] == "mov.b32" && index == 3 && instruction[2] == "0") return kBfloat;
  return std::nullopt;
}

// The type as which the body computes with each parameter that it loads 16 bits of. The type has no bits if
// the body uses both.
std::unordered_map<std::string_view, DataType> narrow_types_in_body(Tokens tokens) {
  std::unordered_map<std::string_view, std::string_view> loaded_from;
  std::unordered_map<std::string_view, DataType> types;
  std::vector<std::string_view> instruction;  // The opcode and the operands, without punctuation.
  int depth = 0;
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == "{") ++depth;
    if (token == "}") --depth;
    if ((token == "}" || token == ";") && depth == 0) break;
    // A label, a predicate or a line number may come before the opcode.
    if (std::isalpha(static_cast<unsigned char>(token[0])) != 0 && token.find('.') != std::string_view::npos)
      instruction.clear();
    if (token.find_first_of("{}[],:;") == std::string_view::npos) instruction.push_back(token);
    if (token != ";") continue;
    if (instruction.size() == 3 && (instruction[0] == "ld.param.u16" || instruction[0] == "ld.param.b16"))
      loaded_from[instruction[1]] = instruction[2];
    for (std::size_t index = 2; index < instruction.size(); ++index) {
      const auto source = loaded_from.find(instruction[index]);
      const auto type = source != loaded_from.end() ? narrow_type_read(instruction, index) : std::nullopt;
      if (!type) continue;
      DataType& known = types.try_emplace(source->second, *type).first->second;
      if (known != *type) known.bits = 0;
    }
    instruction.clear();
  }
  return types;
}

RecordedParameters kinds_in_entry(Tokens tokens) {
  if (tokens.next() != "(") return {};

  RecordedParameters parameters;
  std::vector<std::string_view> names;
  for (auto token = tokens.next(); !token.empty() && token != ")"; token = tokens.next()) {
    if (token == ".param") {
      parameters.emplace_back();
      names.emplace_back();
    } else if (!parameters.empty()) {
      ParameterKind& kind = parameters.back().kind;
      kind = refine(kind, token);
      if (token != "," && kind != ParameterKind::aggregate) names.back() = token;
    }
  }
  const bool has_struct =
      std::ranges::count(parameters, ParameterKind::aggregate, &RecordedParameter::kind) > 0;
  const auto narrow_types = narrow_types_in_body(has_struct ? tokens : Tokens(""));
  const auto pointers = pointers_in_body(tokens);
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    RecordedParameter& parameter = parameters[index];
    if (parameter.kind == ParameterKind::integer && pointers.contains(names[index]))
      parameter.kind = ParameterKind::pointer;
    if (const auto type = narrow_types.find(names[index]); type != narrow_types.end())
      parameter.used_as = type->second;
  }
  return parameters;
}

}  // namespace

RecordedKinds::RecordedKinds(std::string_view ptx, std::string_view code) {
  if (ptx.empty()) ptx = unpacked_ = ptx_in_fatbin(code);
  Tokens tokens(ptx);
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token != ".entry") continue;
    const std::string_view name = tokens.next();
    if (!name.empty()) entries_.try_emplace(name, name.end(), ptx.end());
  }
  pointers_ = pointers_in_debug_info(ptx);
}

RecordedParameters RecordedKinds::of(const std::string& symbol) const {
  const auto entry = entries_.find(symbol);
  if (entry == entries_.end()) return {};
  RecordedParameters kinds = kinds_in_entry(Tokens(entry->second));
  const auto pointers = pointers_.find(symbol);
  if (pointers == pointers_.end() || pointers->second.size() != kinds.size()) return kinds;
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    if (pointers->second[index]) kinds[index].kind = ParameterKind::pointer;
  }
  return kinds;
}

}  // namespace tenure::detail
