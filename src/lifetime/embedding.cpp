#include "lifetime/embedding.hpp"

#include "driver/library.hpp"
#include "lifetime/access.hpp"
#include "lifetime/reaper.hpp"
#include "tenure/lifetime.hpp"

namespace tenure::detail {

void require_open(const Handle& handle) { acquire<Resource>(handle); }

void close_quietly(const Handle& handle) noexcept { Access::close_quietly(*Access::record(handle)); }

void set_finalizer_hook(void (*hook)()) noexcept { Reaper::finish_finalizers.store(hook); }

bool is_runtime_in_use() { return DriverLibrary::is_loaded() || !report().empty(); }

}  // namespace tenure::detail
