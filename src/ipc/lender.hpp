// The exporter's side. See Note [Sharing] in protocol.hpp.
#pragma once

#include "base/function_ref.hpp"
#include "ipc/pool_file.hpp"

namespace tenure::detail {

std::string socket_name(const Token& lender);

// Lets any process that has the returned name lease `subject` while the subject is alive. The caller must
// hold the subject, and the subject must hold `file`, if there is one. `describe` runs only on the first
// offer.
Name offer(Resource& subject, Shared kind, const PoolFile* file, FunctionRef<void(Terms&)> describe);

// Returns true if this process exported the object.
bool is_own(const Name& name);
// Returns an object that this process exported, and redeems the name's ticket. The result is empty if the
// object has been released.
Hold<Resource> take_back(const Name& name, Terms& terms);
// Returns a new ticket for an object that this process exported, or zero if the object has been released.
std::uint64_t issue_own_ticket(const Name& name);

// Ends the leases that importers have returned or have died with, without waiting for the lender's thread.
void settle_leases() noexcept;
// Ends the tickets for a pool and its buffers.
void give_up_tickets(const PoolFile& file) noexcept;

}  // namespace tenure::detail
