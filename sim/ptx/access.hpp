// What the instructions that access memory have in common.
#pragma once

#include "ptx/decoder.hpp"
#include "ptx/memory.hpp"

namespace sim::ptx {

// Takes the memory ordering and the scope, and notes a release. True where there is an ordering.
bool take_ordering(Decoder& d);
// True where a cache policy follows as the last operand.
bool take_cache_hints(Decoder& d);
// The length of the vector; one without.
unsigned take_vector(Decoder& d);

// Compilers give an atomic a result even if nothing reads it. Such an atomic neither polls nor acquires.
void discard_unread_atomic_results(Function& function);

// cp.async.mbarrier.arrive
void decode_copy_arrival(Decoder& d);
// Tells the mbarrier at a shared address that a copy has brought that many bytes.
void complete_transactions(Context& context, Word address, Word bytes, unsigned lane);

}  // namespace sim::ptx
