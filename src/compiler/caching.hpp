#pragma once

#include "base/function_ref.hpp"
#include "compiler/compiler.hpp"
#include "tenure/program_cache.hpp"

namespace tenure::detail {

// Returns the cached result of this compilation, or else calls `compile` and caches its result. The cache may
// be user code, so the caller must hold no lock.
Compiled compile_through(ProgramCache& cache, const Source& source, CodeType target,
                         const std::vector<std::string>& names, FunctionRef<Compiled()> compile);

// Returns a cache's limit in bytes, or UINT64_MAX if there is none. Throws for a limit of zero.
std::uint64_t checked_limit(std::optional<std::uint64_t> max_size_bytes);

// Returns Tenure's folder under XDG_CACHE_HOME or ~/.cache. The folder may not exist yet.
std::string user_cache_folder();

}  // namespace tenure::detail
