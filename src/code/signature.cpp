#include "code/signature.hpp"

#include <cctype>
#include <unordered_map>
#include <unordered_set>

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

// The parameters that the body loads and then converts to a global address.
std::unordered_set<std::string_view> pointers_in_body(Tokens& tokens) {
  std::unordered_map<std::string_view, std::string_view> loaded_from;
  std::unordered_set<std::string_view> pointers;
  int depth = 0;
  for (auto token = tokens.next(); !token.empty(); token = tokens.next()) {
    if (token == "{") ++depth;
    if (token == "}") --depth;
    if ((token == "}" || token == ";") && depth == 0) break;
    const bool load = token == "ld.param.u64" || token == "ld.param.b64";
    if (!load && token != "cvta.to.global.u64") continue;
    const std::string_view target = tokens.next();
    tokens.next();
    if (load) {
      tokens.next();
      loaded_from[target] = tokens.next();
    } else if (const auto source = loaded_from.find(tokens.next()); source != loaded_from.end()) {
      pointers.insert(source->second);
    }
  }
  return pointers;
}

}  // namespace

std::vector<ParameterKind> parameter_kinds(std::string_view ptx, std::string_view kernel) {
  Tokens tokens(ptx);
  std::string_view token;
  do {
    token = tokens.next();
  } while (!token.empty() && (token != ".entry" || tokens.next() != kernel));
  if (tokens.next() != "(") return {};

  std::vector<ParameterKind> kinds;
  std::vector<std::string_view> names;
  for (token = tokens.next(); !token.empty() && token != ")"; token = tokens.next()) {
    if (token == ".param") {
      kinds.push_back(ParameterKind::unknown);
      names.emplace_back();
    } else if (!kinds.empty()) {
      kinds.back() = refine(kinds.back(), token);
      if (token != "," && kinds.back() != ParameterKind::aggregate) names.back() = token;
    }
  }
  const auto pointers = pointers_in_body(tokens);
  for (std::size_t index = 0; index < kinds.size(); ++index) {
    if (kinds[index] == ParameterKind::integer && pointers.contains(names[index]))
      kinds[index] = ParameterKind::pointer;
  }
  return kinds;
}

}  // namespace tenure::detail
