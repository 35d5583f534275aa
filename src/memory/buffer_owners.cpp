#include "memory/buffer_owners.hpp"

#include "lifetime/foreign.hpp"
#include "memory/buffer.hpp"

namespace tenure::detail {

void keep_owner(const Buffer& buffer, const Handle& owner) {
  acquire<BufferImpl>(buffer)->keep_hold(acquire<Resource>(owner));
}

void keep_stream_for_deallocate(const Buffer& buffer, const Stream& stream,
                                FunctionRef<Owner()> stream_owner) {
  auto& record = peek<BufferImpl>(buffer);
  if (record.release_policy() != Release::user_code ||
      peek<StreamImpl>(stream).origin != StreamImpl::Origin::bare)
    return;
  if (record.try_hold()) Hold<Resource>::adopt(&record)->keep_hold(make<Foreign>("owner", stream_owner()));
}

}  // namespace tenure::detail
