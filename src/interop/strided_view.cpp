#include "tenure/strided_view.hpp"

#include <limits>
#include <numeric>

#include "base/text.hpp"
#include "interop/layout.hpp"
#include "memory/buffer.hpp"
#include "tenure/error.hpp"

namespace tenure {

using namespace detail;

DataType DataType::opaque(std::size_t bytes) {
  if (bytes == 0 || bytes > std::numeric_limits<std::uint16_t>::max())
    throw std::invalid_argument(cat("an array's elements must have 1 to 65535 bytes, not ", bytes));
  return {Code::opaque, 8, static_cast<std::uint16_t>(bytes)};
}

Residence Residence::of(const Buffer& buffer) {
  const bool host = buffer.is_host_accessible();
  if (buffer.is_device_accessible())
    return host ? Residence{buffer.is_managed() ? Kind::managed : Kind::pinned}
                : Residence{Kind::device, buffer.device_id()};
  if (!host) throw std::invalid_argument("neither the host nor a device can reach this buffer");
  return {Kind::host};
}

StridedView::StridedView(const Buffer& memory, Layout layout, std::optional<Residence> residence)
    : layout_(std::move(layout)), residence_(residence ? *residence : Residence::of(memory)) {
  const Extent extent = extent_of(layout_.type, layout_.shape, layout_.strides);
  const std::size_t available = acquire<BufferImpl>(memory)->size;
  if (extent.before > layout_.offset)
    throw std::invalid_argument(
        cat("the strides ", to_text(layout_.strides), " reach before the buffer's start"));
  const std::size_t start = layout_.offset - extent.before;
  if (start > available || extent.size > available - start) {
    throw std::invalid_argument(cat("the buffer is too small: an array of shape ", to_text(layout_.shape),
                                    " needs ", extent.size, " bytes from offset ", start, ", and it has ",
                                    available));
  }
  buffer_ = memory.slice(start, extent.size);
  layout_.offset = extent.before;
  if (layout_.strides.empty()) layout_.strides = row_major_strides(layout_.shape);
}

std::int64_t StridedView::size() const noexcept {
  return std::accumulate(layout_.shape.begin(), layout_.shape.end(), std::int64_t{1}, std::multiplies{});
}

bool StridedView::is_dense() const noexcept { return detail::is_dense(shape(), strides()); }

void StridedView::copy_from(const StridedView& source, const Stream& stream) const {
  if (is_readonly()) throw std::invalid_argument("cannot copy to a read-only array");
  if (layout_.shape != source.layout_.shape) {
    throw std::invalid_argument(cat("cannot copy an array of shape ", to_text(source.shape()),
                                    " to one of shape ", to_text(shape())));
  }
  if (type() != source.type()) throw std::invalid_argument("cannot copy between arrays of different types");
  bool same_order = is_dense();
  for (std::size_t axis = 0; axis < shape().size(); ++axis)
    same_order &= shape()[axis] == 1 || strides()[axis] == source.strides()[axis];
  if (!same_order && size() > 0) {
    throw NotImplementedError(cat("a copy needs dense arrays with equal strides, but the source has ",
                                  to_text(source.strides()), " and the destination ", to_text(strides()),
                                  ", for the shape ", to_text(shape())));
  }
  buffer_.copy_from(source.buffer_, stream);
}

Argument StridedView::as_argument() const {
  if (!is_dense()) throw std::invalid_argument("a kernel cannot take " + describe_gaps(shape(), strides()));
  return allow_gaps();
}

Argument StridedView::allow_gaps() const {
  if (!residence_.is_device_accessible() && size() > 0)
    throw ArgumentError("a kernel cannot take an array in host memory that is not pinned");
  return argument_for(*this);
}

Argument detail::argument_for(const StridedView& view) {
  Argument argument = view.buffer().as_argument();
  argument.integer += view.layout().offset;
  argument.element_type = view.type();
  argument.is_readonly = view.is_readonly();
  return argument;
}

Residence detail::residence_at(CUdeviceptr address) {
  return address != 0 ? Residence::of(Buffer::from_handle(address, 0))
                      : Residence{Residence::Kind::device, ContextState::default_device()};
}

StridedView detail::view_at(CUdeviceptr address, Layout layout, Residence residence, Owner owner) {
  const Extent extent = extent_of(layout.type, layout.shape, layout.strides);
  if (address == 0 && extent.size > 0) throw std::invalid_argument("the array has elements, but no memory");
  layout.offset = extent.before;
  return {to_handle<Buffer>(make_borrowed(address - extent.before, extent.size, std::move(owner))),
          std::move(layout), residence};
}

}  // namespace tenure
