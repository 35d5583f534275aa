#pragma once

#include "base/function_ref.hpp"
#include "compiler/compiler.hpp"
#include "tenure/program_cache.hpp"

namespace tenure::detail {

// What `cache` has for this compilation, or else what `compile` makes, which the cache then gets. The cache
// may be user code: call this under no lock.
Compiled compile_through(ProgramCache& cache, const Source& source, CodeType target,
                         const std::vector<std::string>& names, FunctionRef<Compiled()> compile);

// A cache's limit, where none is the greatest.
std::uint64_t checked_limit(std::optional<std::uint64_t> max_size_bytes);

// Returns Tenure's folder under XDG_CACHE_HOME or ~/.cache. The folder may not exist yet.
std::string user_cache_folder();

}  // namespace tenure::detail
