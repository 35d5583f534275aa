#include "tenure/batch.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "memory/location.hpp"
#include "memory/managed.hpp"
#include "stream/stream.hpp"

namespace tenure {

using namespace detail;

namespace {

// The storage behind an op::Runs.
template <class Value>
struct Runs {
  operator op::Runs<Value>() noexcept { return {values, firsts}; }

  std::vector<Value> values;
  std::vector<std::size_t> firsts;
};

// The parts of a batch that are not empty, which are all that the driver takes.
class Parts {
 public:
  explicit Parts(std::span<const Buffer> buffers) : buffers_(buffers) {
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const auto& buffer = peek<BufferImpl>(buffers[i]);
      if (buffer.size == 0) continue;
      addresses.push_back(buffer.address);
      sizes.push_back(buffer.size);
      indices_.push_back(i);
    }
  }

  std::size_t count() const { return sizes.size(); }

  // Adds every buffer, the empty ones too.
  void add_uses(std::vector<Resource*>& uses) const {
    for (const Buffer& buffer : buffers_) uses.push_back(&peek<BufferImpl>(buffer));
  }

  template <class T>
  const T& pick(std::span<const T> given, std::size_t part) const {
    return given[given.size() == 1 ? 0 : indices_[part]];
  }

  template <class T, class Convert>
  auto runs(std::span<const T> given, Convert convert) const {
    Runs<decltype(convert(given[0]))> result;
    for (std::size_t part = 0; part < count(); ++part) {
      if (part > 0 && pick(given, part) == pick(given, part - 1)) continue;
      result.values.push_back(convert(pick(given, part)));
      result.firsts.push_back(part);
    }
    return result;
  }

  std::vector<CUdeviceptr> addresses;
  std::vector<std::size_t> sizes;

 private:
  std::span<const Buffer> buffers_;
  std::vector<std::size_t> indices_;
};

void require_one_or_each(std::size_t given, std::size_t count, const char* what) {
  if (given == 1 || given == count) return;
  throw std::invalid_argument(
      cat("a batch of ", count, " takes one for all or one each, but was given ", given, " ", what));
}

// `what` names the transfer in errors.
void submit_transfer(const Stream& stream, const Operation& operation, const char* what, bool allows_legacy) {
  const auto target = StreamImpl::resolve(stream);
  if (!allows_legacy && target->has_handle(CU_STREAM_LEGACY))
    throw ArgumentError(
        cat(what, " cannot go to the legacy default stream; use another, or the per-thread one"));
  if (target->queue().submit(operation).is_declined())
    throw ArgumentError(cat(what, " cannot be captured into a graph"));
}

CUmemcpyAttributes attributes_of(const CopyOptions& options) {
  constexpr std::array kOrders{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
                               CU_MEMCPY_SRC_ACCESS_ORDER_ANY};
  const bool overlap = options.overlap_mode == MemcpyOverlapMode::prefer_overlap_with_compute;
  return {.srcAccessOrder = kOrders.at(static_cast<std::size_t>(options.src_access_order)),
          .srcLocHint = to_driver(options.src_location_hint),
          .dstLocHint = to_driver(options.dst_location_hint),
          .flags = overlap ? CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE : CU_MEMCPY_FLAG_DEFAULT};
}

// Without `locations` it only discards.
void migrate(const Stream& stream, std::span<const Buffer> buffers,
             std::optional<std::span<const Location>> locations, bool discard) {
  if (buffers.empty()) throw std::invalid_argument("the batch is empty");
  std::ranges::for_each(buffers, require_managed);
  Parts parts(buffers);
  Runs<CUmemLocation> destinations;
  if (locations) {
    require_one_or_each(locations->size(), buffers.size(), "locations");
    destinations = parts.runs(*locations, to_driver);
  }
  std::vector<Resource*> uses;
  parts.add_uses(uses);
  submit_transfer(stream, {op::Migrate{parts.addresses.data(), parts.sizes, destinations, discard}, uses},
                  discard ? "a discard" : "a prefetch", !discard);
}

}  // namespace

void copy_batch(const Stream& stream, std::span<const Buffer> sources, std::span<const Buffer> destinations,
                std::span<const CopyOptions> options) {
  if (sources.size() != destinations.size()) {
    throw std::invalid_argument(
        cat("the batch has ", sources.size(), " sources and ", destinations.size(), " destinations"));
  }
  if (sources.empty()) throw std::invalid_argument("the batch is empty");
  const CopyOptions defaults;
  if (options.empty()) options = {&defaults, 1};
  require_one_or_each(options.size(), sources.size(), "options");
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const auto& from = peek<BufferImpl>(sources[i]);
    const auto& to = peek<BufferImpl>(destinations[i]);
    if (from.size == to.size || from.is_closed() || to.is_closed()) continue;
    throw std::invalid_argument(cat("cannot copy between buffers of different sizes: source ", i, " has ",
                                    from.size, " bytes and its destination ", to.size,
                                    ". Slice the larger one"));
  }

  Parts from(sources);
  Parts to(destinations);
  auto attributes = from.runs(options, attributes_of);
  std::vector<Resource*> uses;
  from.add_uses(uses);
  to.add_uses(uses);
  submit_transfer(stream,
                  {op::BatchCopy{to.addresses.data(), from.addresses.data(), from.sizes, attributes}, uses},
                  "a batch of copies, or a copy with options,", false);
}

void Buffer::copy_from(const Buffer& source, const Stream& stream, const CopyOptions& options) const {
  copy_batch(stream, {&source, 1}, {this, 1}, {&options, 1});
}

void prefetch_batch(const Stream& stream, std::span<const Buffer> buffers,
                    std::span<const Location> locations) {
  migrate(stream, buffers, locations, false);
}

void discard_batch(const Stream& stream, std::span<const Buffer> buffers) {
  migrate(stream, buffers, std::nullopt, true);
}

void discard_prefetch_batch(const Stream& stream, std::span<const Buffer> buffers,
                            std::span<const Location> locations) {
  migrate(stream, buffers, locations, true);
}

}  // namespace tenure
