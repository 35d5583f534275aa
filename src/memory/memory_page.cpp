// The page of memory over time. It is plain HTML and SVG, with no script and nothing to fetch.
#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <tuple>

#include "base/text.hpp"
#include "memory/history.hpp"
#include "report/holders.hpp"
#include "tenure/memory_history.hpp"

namespace tenure {
namespace {

using namespace detail;
using Step = History::Step;

// The plot's size and place, in the units of the SVG. It has one column of data for each unit of its width.
constexpr std::size_t kWidth = 880;
constexpr std::size_t kHeight = 340;
constexpr std::size_t kTicks = 4;
constexpr std::size_t kMaxRows = 50;
// The largest groups get a band each, and the others share the last.
constexpr std::array kColors{"#2a78b5", "#e8812c", "#3a9e5f", "#d1495b", "#8a64b8",
                             "#2bb3b1", "#c9a227", "#d670b0", "#7d6b5d"};

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Memory over time</title>
<style>
body { font: 15px system-ui, sans-serif; color: #222; background: #fff; max-width: 1000px; margin: 2em auto; padding: 0 1em }
svg text { font-size: 12px; fill: #555 }
svg path:hover { filter: brightness(.9) }
label { margin-right: 1.5em }
section { display: none }
#name:checked ~ .name, #line:checked ~ .line { display: block }
ul { list-style: none; padding: 0; columns: 2 }
li, td { overflow-wrap: anywhere }
li { break-inside: avoid; padding: 2px 0 }
li span { display: inline-block; width: .8em; height: .8em; margin-right: .5em }
small { color: #666 }
table { border-collapse: collapse; table-layout: fixed; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 4px 12px 4px 0; border-bottom: 1px solid #ddd }
th:nth-child(-n+2) { width: 5.5em }
th:nth-child(3) { width: 25% }
</style></head><body>
<h1>Memory over time</h1>
<p>The sizes are those of whole blocks. A block that was reused can be larger than its buffer.</p>
)";

struct Band {
  std::string label;
  const char* color;
  std::vector<std::size_t> bytes = std::vector<std::size_t>(kWidth);  // For each column.
};

// Applies a step to the bytes of each group, or undoes it.
void apply(const History::Copy& history, const Step& step, const std::vector<std::size_t>& group_of,
           bool forward, std::vector<std::size_t>& bytes) {
  if (step.change == Step::Change::none) return;
  const std::size_t size = history.holders[step.holder].bytes;
  bytes[group_of[step.holder]] += (step.change == Step::Change::came) == forward ? size : -size;
}

// Calls `visit` with each step and the bytes of each group after it. The oldest steps may have been
// forgotten, so the state before the first is worked out from the present.
template <class Visit>
void replay(const History::Copy& history, const std::vector<std::size_t>& group_of, std::size_t groups,
            Visit visit) {
  std::vector<std::size_t> bytes(groups);
  for (const std::size_t holder : history.live) bytes[group_of[holder]] += history.holders[holder].bytes;
  for (const Step& step : history.steps) apply(history, step, group_of, false, bytes);
  for (const Step& step : history.steps) {
    apply(history, step, group_of, true, bytes);
    visit(step, bytes);
  }
}

// Makes a band for each of the labels with the highest peaks, and one for the rest. Sets each holder's band.
std::vector<Band> choose_bands(const History::Copy& history, bool by_name,
                               std::vector<std::size_t>& band_of) {
  std::map<std::string, std::size_t> indices;
  for (const History::Holder& holder : history.holders) {
    const std::string label = by_name ? holder.name : holder.origin != nullptr ? holder.origin : "";
    const std::string shown =
        label.empty() ? cat(holder.kind, by_name ? " without a name" : " of no line") : label;
    band_of.push_back(indices.try_emplace(shown, indices.size()).first->second);
  }
  std::vector<std::size_t> peaks(indices.size());
  replay(history, band_of, indices.size(), [&](const Step& step, const std::vector<std::size_t>& bytes) {
    if (&step == &history.steps.front()) peaks = bytes;
    if (step.change == Step::Change::came)
      peaks[band_of[step.holder]] = std::max(peaks[band_of[step.holder]], bytes[band_of[step.holder]]);
  });
  std::vector<std::pair<std::string, std::size_t>> ranked(indices.begin(), indices.end());
  std::ranges::sort(ranked, [&](const auto& a, const auto& b) {
    return std::tie(peaks[b.second], a.first) < std::tie(peaks[a.second], b.first);
  });

  std::vector<Band> bands;
  std::vector<std::size_t> new_index(indices.size());
  for (const auto& [label, index] : ranked) {
    if (bands.size() + 1 < kColors.size()) {
      bands.push_back({label, kColors[bands.size()]});
    } else if (bands.size() < kColors.size()) {
      bands.push_back({cat("the other ", ranked.size() - bands.size()), kColors.back()});
    }
    new_index[index] = bands.size() - 1;
  }
  for (std::size_t& band : band_of) band = new_index[band];
  return bands;
}

// Each column shows its moment with the most live memory, so that no peak falls between two columns.
std::vector<Band> bands_of(const History::Copy& history, bool by_name) {
  std::vector<std::size_t> band_of;
  std::vector<Band> bands = choose_bands(history, by_name, band_of);
  const std::size_t groups = bands.size();
  bands.insert(bands.end(),
               {{"parked", "#8d949c"}, {"cached", "#bfc5cc"}, {"unused in the pools", "#e6e9ed"}});

  const auto start = history.steps.front().time;
  const auto length = history.steps.back().time - start + Clock::duration(1);
  std::vector<std::size_t> latest(bands.size());
  std::size_t filled = 0;
  std::size_t live = 0;
  std::size_t most = 0;  // The live bytes that the last filled column shows.
  const auto fill = [&](std::size_t column) {
    for (std::size_t band = 0; band < bands.size(); ++band) bands[band].bytes[column] = latest[band];
  };
  replay(history, band_of, groups, [&](const Step& step, const std::vector<std::size_t>& bytes) {
    const auto column =
        static_cast<std::size_t>(std::chrono::duration<double>(step.time - start) / length * kWidth);
    for (; filled <= column; most = live) fill(filled++);
    live = std::accumulate(bytes.begin(), bytes.end(), std::size_t{0});
    std::ranges::copy(bytes, latest.begin());
    latest[groups] = step.parked;
    latest[groups + 1] = step.cached;
    latest[groups + 2] = step.reserved - std::min(step.reserved, live + step.parked + step.cached);
    if (live <= most) return;
    fill(column);
    most = live;
  });
  return bands;
}

// A shape from the axis up to `tops`, which the bands below it then cover.
std::string shape_of(const Band& band, const std::vector<std::size_t>& tops, std::size_t scale) {
  std::string path = cat("M0 ", kHeight);
  for (std::size_t column = 0; column < kWidth; ++column) {
    if (column == 0 || tops[column] != tops[column - 1])
      path += cat("H", column, "V", kHeight - tops[column] * kHeight / scale);
  }
  return cat("<path fill=\"", band.color, "\" d=\"", path, "H", kWidth, "V", kHeight, "Z\"><title>",
             as_html(printable(band.label)), "</title></path>\n");
}

std::string axes_of(std::size_t scale, Clock::duration length) {
  std::string text;
  for (std::size_t tick = 0; tick <= kTicks; ++tick) {
    const std::size_t y = kHeight - tick * kHeight / kTicks;
    const auto time = std::chrono::duration_cast<std::chrono::microseconds>(length * tick / kTicks).count();
    text +=
        cat("<line x2=\"", kWidth, "\" y1=\"", y, "\" y2=\"", y, "\" stroke=\"#0002\"/><text x=\"-8\" y=\"",
            y + 4, "\" text-anchor=\"end\">", byte_size(scale / kTicks * tick), "</text><text x=\"",
            tick * kWidth / kTicks, "\" y=\"", kHeight + 20, "\" text-anchor=\"middle\">",
            length < std::chrono::seconds(20) ? cat(time / 1000, " ms") : cat(time / 1'000'000, " s"),
            "</text>\n");
  }
  return text;
}

std::string chart_of(const History::Copy& history, bool by_name) {
  const std::vector<Band> bands = bands_of(history, by_name);
  std::vector<std::size_t> tops(kWidth);
  for (const Band& band : bands) std::ranges::transform(tops, band.bytes, tops.begin(), std::plus());
  const std::size_t step = std::bit_ceil(std::max(std::ranges::max(tops), std::size_t{1024})) / 8;
  const std::size_t scale = std::max((std::ranges::max(tops) + step - 1) / step, std::size_t{1}) * step;

  std::string text =
      cat("<section class=\"", by_name ? "name" : "line", "\"><svg viewBox=\"-80 -20 ", kWidth + 120, " ",
          kHeight + 50, "\" role=\"img\" aria-label=\"Memory over time\">\n");
  for (auto band = bands.rbegin(); band != bands.rend(); ++band) {
    text += shape_of(*band, tops, scale);
    std::ranges::transform(tops, band->bytes, tops.begin(), std::minus());
  }
  text += axes_of(scale, history.steps.back().time - history.steps.front().time) + "</svg>\n<ul>\n";
  for (const Band& band : bands) {
    text += cat("<li><span style=\"background: ", band.color, "\"></span>", as_html(printable(band.label)),
                " <small>up to ", byte_size(std::ranges::max(band.bytes)), "</small></li>\n");
  }
  return text + "</ul></section>\n";
}

std::string table_of(const std::vector<HolderGroup>& groups) {
  std::size_t total = 0;
  for (const HolderGroup& group : groups) total += group.bytes;
  std::string text = cat("<h2>Live at the peak: ", byte_size(total),
                         "</h2>\n<table><tr><th>Size</th><th>Count</th><th>Name</th><th>Made at</th></tr>\n");
  for (std::size_t row = 0; row < std::min(groups.size(), kMaxRows); ++row) {
    const HolderGroup& group = groups[row];
    text += cat("<tr><td>", byte_size(group.bytes), "</td><td>", group.count, "</td><td>",
                as_html(printable(group.name)), "</td><td>");
    for (const std::string& frame : group.frames) {
      const std::string shown = as_html(printable(frame));
      text += &frame == &group.frames.front() ? shown : cat("<br><small>from ", shown, "</small>");
    }
    text += "</td></tr>\n";
  }
  text += "</table>\n";
  return groups.size() > kMaxRows
             ? cat(text, "<p>", groups.size() - kMaxRows, " smaller rows are left out.</p>\n")
             : text;
}

}  // namespace

std::string memory_page() {
  const History::Copy history = History::copy();
  return cat(kHead, R"(<input type="radio" name="by" id="name" checked> <label for="name">By name</label>)",
             R"(<input type="radio" name="by" id="line"> <label for="line">By line</label>)", "\n",
             chart_of(history, true), chart_of(history, false), table_of(group_holders(History::at_peak())),
             "</body></html>\n");
}

}  // namespace tenure
