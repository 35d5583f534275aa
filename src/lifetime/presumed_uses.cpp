#include "lifetime/presumed_uses.hpp"

#include "base/warning.hpp"
#include "lifetime/timeline.hpp"

namespace tenure::detail {
namespace {

constinit std::atomic<std::size_t> g_expected{0};

}  // namespace

void expect_presumed_uses() noexcept { g_expected.fetch_add(1); }

void add_presumed_uses(Resource& resource, const Timeline* freed_on, bool is_host_memory) noexcept {
  try {
    for (Timeline* timeline : Timeline::all()) {
      if (timeline == freed_on) continue;
      if (const auto use = timeline->presume_use(is_host_memory)) resource.stamp(*use);
    }
  } catch (...) {
    warn("keeping a buffer for other libraries' work", std::current_exception());
  }
  g_expected.fetch_sub(1);
}

void presume_last_use(Resource& stream, Timeline& timeline) noexcept {
  try {
    const auto use = g_expected.load() > 0 ? timeline.presume_use(true) : timeline.pending_presumed_use();
    if (use) stream.stamp(*use);
  } catch (...) {
    warn("keeping a stream for other libraries' work", std::current_exception());
  }
  timeline.set_presumption(Timeline::Presumption::none);
}

}  // namespace tenure::detail
