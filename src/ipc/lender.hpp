// The exporter's side. See Note [Sharing] in protocol.hpp.
#pragma once

#include "base/function_ref.hpp"
#include "ipc/pool_file.hpp"

namespace tenure::detail {

std::string socket_name(const Token& lender);

// Lets whoever has the returned name lease `subject`, for as long as that is alive. The caller holds it.
// `file`, if any, is kept by the subject. `describe` runs only the first time.
Name offer(Resource& subject, Shared kind, const PoolFile* file, FunctionRef<void(Terms&)> describe);

bool is_own(const Name& name);
// These two are for a name of this process's own. Their results are empty, or zero, once it has been
// released.
Hold<Resource> take_back(const Name& name, Terms& terms);
std::uint64_t issue_own_ticket(const Name& name);

// Lets go of what importers have given back or died with, without waiting for the lender's thread to notice.
void settle_leases() noexcept;
// Lets go of the tickets for a pool and its buffers.
void give_up_tickets(const PoolFile& file) noexcept;

}  // namespace tenure::detail
