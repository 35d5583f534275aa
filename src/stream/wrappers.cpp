#include "stream/wrappers.hpp"

#include "stream/stream.hpp"

namespace tenure::detail {

Stream wrap_for_call(CUstream handle) { return to_handle<Stream>(StreamImpl::shared(handle)); }

Stream wrap_for_good(CUstream handle) { return to_handle<Stream>(StreamImpl::permanent(handle)); }

Stream make_alias(const Stream& stream) { return alias_of(*acquire<StreamImpl>(stream)); }

Stream make_resolved_alias(const Stream& stream) { return alias_of(*StreamImpl::resolve(stream)); }

Stream make_null_stream_alias(const Stream& stream) {
  return to_handle<Stream>(make<StreamImpl>(*StreamImpl::resolve(stream), nullptr));
}

}  // namespace tenure::detail
