// The three forms of a report. Names are the user's text, so each form escapes them in its own way.
#include <algorithm>
#include <array>
#include <set>

#include "base/text.hpp"
#include "report/holders.hpp"
#include "tenure/lifetime.hpp"

namespace tenure {
namespace {

using namespace detail;
using Resources = std::vector<ResourceInfo>;
using Row = std::vector<std::string>;

constexpr std::array kStates{"live", "parked", "cached"};
// How many holders a row names.
constexpr std::size_t kMaxHolders = 6;

std::string as_dot(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return escaped;
}

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

std::string holders_of(const ResourceInfo& info) {
  std::string text;
  const std::size_t named = std::min(info.held_by.size(), kMaxHolders);
  for (std::size_t index = 0; index < named; ++index) text += (index > 0 ? "; " : "") + info.held_by[index];
  return named < info.held_by.size() ? cat(text, "; and ", info.held_by.size() - named, " more") : text;
}

// The heading comes first.
std::vector<Row> rows_of(const Resources& resources) {
  std::vector<Row> rows{{"state", "kind", "name", "size", "held by", "made at"}};
  for (const ResourceInfo& info : resources) {
    rows.push_back({kStates[static_cast<std::size_t>(info.state)], info.kind, printable(info.name),
                    info.bytes > 0 ? byte_size(info.bytes) : "", printable(holders_of(info)),
                    printable(info.origin)});
  }
  if (std::ranges::all_of(resources, [](const ResourceInfo& info) { return info.origin.empty(); })) {
    for (Row& row : rows) row.pop_back();
  }
  return rows;
}

std::string summary_of(const Resources& resources) {
  std::string text;
  for (std::size_t state = 0; state < kStates.size(); ++state) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    for (const ResourceInfo& info : resources) {
      if (static_cast<std::size_t>(info.state) != state) continue;
      ++count;
      bytes += info.bytes;
    }
    if (count > 0)
      text += cat(text.empty() ? "" : ", ", count, " ", kStates[state], " (", byte_size(bytes), ")");
  }
  return text.empty() ? "no resources" : text;
}

}  // namespace

std::string to_table(const Resources& resources) {
  if (resources.empty()) return summary_of(resources);
  const std::vector<Row> rows = rows_of(resources);
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], width_of(row[column]));
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      text += row[column] + std::string(widths[column] - width_of(row[column]) + 2, ' ');
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text + summary_of(resources);
}

std::string to_html(const Resources& resources) {
  std::string text = cat("<table>\n<caption>", summary_of(resources), "</caption>\n");
  const char* tag = "th";
  for (const Row& row : rows_of(resources)) {
    text += "<tr>";
    for (const std::string& cell : row)
      text += cat("<", tag, " style=\"text-align: left\">", as_html(cell), "</", tag, ">");
    text += "</tr>\n";
    tag = "td";
  }
  return text + "</table>";
}

std::string to_dot(const Resources& resources) {
  constexpr std::array kStyles{"solid", "dashed", "dotted"};
  std::set<std::uintptr_t> shown;
  for (const ResourceInfo& info : resources) shown.insert(info.id);

  std::string text = "digraph tenure {\n  rankdir=LR\n  node [shape=box]\n";
  std::set<std::string> roots;
  for (const ResourceInfo& info : resources) {
    std::string label = as_dot(info.kind);
    for (const std::string& line : {info.name, info.bytes > 0 ? byte_size(info.bytes) : "", info.origin}) {
      if (!line.empty()) label += "\\n" + as_dot(line);
    }
    text += cat("  r", info.id, " [label=\"", label,
                "\" style=", kStyles[static_cast<std::size_t>(info.state)], "]\n");
    const auto edge_from_root = [&](const std::string& root) {
      if (roots.insert(root).second) text += cat("  \"", root, "\" [shape=ellipse]\n");
      text += cat("  \"", root, "\" -> r", info.id, "\n");
    };
    if (info.handles > 0) edge_from_root("handles");
    if (info.state == ResourceInfo::State::cached) edge_from_root("caches");
    for (const std::uintptr_t stream : info.streams) edge_from_root("work on stream " + hex(stream));
    for (const std::uintptr_t holder : info.holders) {
      if (shown.contains(holder)) text += cat("  r", holder, " -> r", info.id, "\n");
    }
  }
  return text + "}\n";
}

}  // namespace tenure
