// The importer's side. See Note [Sharing] in protocol.hpp.
#pragma once

#include "ipc/protocol.hpp"
#include "lifetime/resource.hpp"
#include "platform/file.hpp"

namespace tenure::detail {

struct Grant {
  Hold<Resource> own;    // The object itself, if this process is its exporter.
  Hold<Resource> lease;  // Otherwise, the lease that keeps the object alive. Dropping it never blocks.
  Terms terms;
  File file;
};

// Leases the object, and waits for the exporter's answer. Throws if the exporter is gone or has released it.
Grant borrow(const Name& name);
// Returns a descriptor that keeps the object alive until its first import. Waits and throws as borrow() does.
std::string encode_with_ticket(Name name);

}  // namespace tenure::detail
