// Finds the rule for an opcode.
#include <algorithm>

#include "ptx/decoder.hpp"

namespace sim::ptx {
namespace {

struct Entry {
  const Rule* general = nullptr;
  const Rule* floating = nullptr;
};
using Table = std::unordered_map<std::string_view, Entry>;

Table make_table() {
  Table table;
  for (Rules rules :
       {access_rules(), atomic_rules(), barrier_rules(), bit_rules(), collective_rules(), compare_rules(),
        control_rules(), convert_rules(), copy_rules(), floating_rules(), integer_rules(),
        matrix_access_rules(), matrix_product_rules(), mbarrier_rules(), video_rules()}) {
    for (const Rule& rule : rules) {
      for (std::size_t begin = 0; begin < rule.names.size();) {
        const std::size_t end = std::min(rule.names.find(' ', begin), rule.names.size());
        Entry& entry = table[rule.names.substr(begin, end - begin)];
        (rule.floating_only ? entry.floating : entry.general) = &rule;
        begin = end + 1;
      }
    }
  }
  return table;
}

std::string_view explain(std::string_view name) {
  if (position_in("wgmma tcgen05", name)) return " (asynchronous tensor cores)";
  if (position_in("tex tld4 txq suld sust sured suq", name)) return " (textures and surfaces)";
  return "";
}

const Entry& find_entry(const Statement& statement) {
  // Never destroyed: a thread may load a module while the process exits.
  static const Table& table = *new Table(make_table());
  const std::string_view name = statement.opcode.substr(0, statement.opcode.find('.'));
  const auto found = table.find(name);
  // Copies through a tensor map share the name of the plain asynchronous ones.
  const bool tensor = name == "cp" && statement.opcode.find(".tensor") != std::string_view::npos;
  if (found == table.end() || tensor) {
    unsupported(statement.line,
                {"unsupported instruction '", statement.opcode, "'", tensor ? " (TMA)" : explain(name)});
  }
  return found->second;
}

}  // namespace

void require_known(const Statement& statement) { find_entry(statement); }

void decode(const Statement& statement, Scopes& scopes) {
  const Entry& entry = find_entry(statement);
  Decoder decoder(statement, scopes);
  const Rule* rule = entry.floating && decoder.has_float_type() ? entry.floating : entry.general;
  decoder.require(rule != nullptr);
  rule->decode(decoder);
  decoder.finish();
}

}  // namespace sim::ptx
