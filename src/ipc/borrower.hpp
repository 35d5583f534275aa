// The importer's side. See Note [Sharing] in protocol.hpp.
#pragma once

#include "ipc/protocol.hpp"
#include "lifetime/resource.hpp"
#include "platform/file.hpp"

namespace tenure::detail {

struct Grant {
  Hold<Resource> own;    // The object itself, if this process is its exporter.
  Hold<Resource> lease;  // Otherwise, what keeps it there. Dropping it never blocks.
  Terms terms;
  File file;
};

// Both throw if the exporter is gone, or has released the object. They wait for its answer.
Grant borrow(const Name& name);
// Bytes that keep the object until they are first borrowed with.
std::string encode_with_ticket(Name name);

}  // namespace tenure::detail
