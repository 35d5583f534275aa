// Fills a view with a number, and reads a view's memory.
#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "code/numbers.hpp"
#include "driver/context_state.hpp"
#include "interop/layout.hpp"
#include "tenure/device.hpp"
#include "tenure/strided_view.hpp"

namespace tenure {

using namespace detail;

namespace {

using Code = DataType::Code;

Value to_element(const Argument& number, DataType type) {
  const ParameterKind kind = kind_of(type);
  Value value{};
  if (kind == ParameterKind::aggregate) {
    throw ArgumentError(cat("no number can be converted to fill an array of ", describe(type),
                            type.lanes > 1 && type.code != Code::opaque ? " vectors" : "",
                            ". Fill its buffer with a pattern of bytes"));
  }
  const KernelImpl::Parameter element{
      .size = static_cast<std::uint32_t>(type.size()), .kind = kind, .element = type};
  const Fit fit =
      number.kind <= Argument::Kind::complex ? convert_exactly(number, element, value) : Fit::wrong_kind;
  if (fit != Fit::ok) throw_unfit(fit, cat("fill() takes a value of ", describe(type)), number);
  return value;
}

}  // namespace

void StridedView::fill(const Argument& number, const Stream& stream) const {
  if (is_readonly()) throw std::invalid_argument("cannot fill a read-only array");
  if (!is_dense()) throw std::invalid_argument("cannot fill " + describe_gaps(shape(), strides()));
  if (!residence_.is_device_accessible())
    throw ArgumentError("cannot fill an array in host memory that is not pinned");
  const Value value = to_element(number, type());
  const auto element = std::as_bytes(std::span(&value, 1)).first(type().size());

  constexpr std::size_t kWord = 4;  // The driver's widest pattern.
  const std::size_t width = std::min(element.size(), kWord);
  if (size() == 0 || std::ranges::equal(element.subspan(width), element.first(element.size() - width)))
    return buffer_.fill_bytes(element.first(width), stream);
  // A wider element is written once, and then copies double what has been filled.
  for (std::size_t at = 0; at < element.size(); at += kWord)
    buffer_.slice(at, kWord).fill_bytes(element.subspan(at, kWord), stream);
  for (std::size_t filled = element.size(); filled < buffer_.size(); filled *= 2) {
    const std::size_t count = std::min(filled, buffer_.size() - filled);
    buffer_.slice(filled, count).copy_from(buffer_.slice(0, count), stream);
  }
}

void StridedView::read(std::span<std::byte> destination, const std::optional<Stream>& stream) const {
  if (destination.size() != buffer_.size()) {
    throw std::invalid_argument(
        cat("the array spans ", buffer_.size(), " bytes, but the destination has ", destination.size()));
  }
  if (destination.empty()) return;
  const auto device = [&] {
    return Device(residence_.kind == Residence::Kind::device ? residence_.device_id
                                                             : ContextState::default_device());
  };
  if (stream) {
    stream->sync();
  } else if (residence_.is_device_accessible()) {
    device().sync();
  }
  if (residence_.kind == Residence::Kind::host || residence_.kind == Residence::Kind::pinned) {
    std::memcpy(destination.data(), reinterpret_cast<const void*>(buffer_.as_argument().integer),
                destination.size());
    return;
  }
  // The driver makes a copy to pageable memory before it returns, so an interrupted sync leaves none pending.
  const Stream copier = stream ? *stream : device().create_stream();
  Buffer::from_handle(reinterpret_cast<CUdeviceptr>(destination.data()), destination.size())
      .copy_from(buffer_, copier);
  copier.sync();
}

}  // namespace tenure
