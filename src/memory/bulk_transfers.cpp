#include "tenure/batch.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "memory/location.hpp"
#include "memory/managed.hpp"
#include "stream/submission.hpp"

namespace tenure {

using namespace detail;

namespace {

// The driver takes a batch's attributes as runs: each value, and the index from which it holds.
template <class Value>
struct Runs {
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

  void use_in(Submission& submission) const {
    for (const Buffer& buffer : buffers_) submission.use(peek<BufferImpl>(buffer));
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

void refuse_capture(const Submission& submission, const char* what) {
  if (submission.is_captured()) throw ArgumentError(cat(what, " cannot be captured into a graph"));
}

void require_ordinary_stream(const Submission& submission, const char* what) {
  refuse_capture(submission, what);
  if (submission.stream() != CU_STREAM_LEGACY) return;
  throw ArgumentError(
      cat(what, " cannot go to the legacy default stream; use another, or the per-thread one"));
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

Parts managed_parts(std::span<const Buffer> buffers) {
  if (buffers.empty()) throw std::invalid_argument("the batch is empty");
  std::ranges::for_each(buffers, require_managed);
  return Parts(buffers);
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
  Submission submission(stream);
  require_ordinary_stream(submission, "a batch of copies, or a copy with options,");
  from.use_in(submission);
  to.use_in(submission);
  if (from.count() == 0) return;
  if (cu::MemcpyBatchAsync.available()) {
    auto runs = from.runs(options, attributes_of);
    cu::MemcpyBatchAsync(to.addresses.data(), from.addresses.data(), from.sizes.data(), from.count(),
                         runs.values.data(), runs.firsts.data(), runs.values.size(), submission.stream());
  } else {
    // Every other option is only a hint.
    if (std::ranges::count(options, MemcpySrcAccessOrder::during_api_call, &CopyOptions::src_access_order) >
        0) {
      throw Error("reading a copy's source during the call needs a CUDA 13 driver");
    }
    for (std::size_t i = 0; i < from.count(); ++i) {
      cu::MemcpyAsync(to.addresses[i], from.addresses[i], from.sizes[i], submission.stream());
    }
  }
  submission.commit();
}

void Buffer::copy_from(const Buffer& source, const Stream& stream, const CopyOptions& options) const {
  copy_batch(stream, {&source, 1}, {this, 1}, {&options, 1});
}

void prefetch_batch(const Stream& stream, std::span<const Buffer> buffers,
                    std::span<const Location> locations) {
  Parts parts = managed_parts(buffers);
  require_one_or_each(locations.size(), buffers.size(), "locations");
  Submission submission(stream);
  refuse_capture(submission, "a prefetch");
  parts.use_in(submission);
  if (parts.count() > 1 && submission.stream() != CU_STREAM_LEGACY && cu::MemPrefetchBatchAsync.available()) {
    auto runs = parts.runs(locations, to_driver);
    cu::MemPrefetchBatchAsync(parts.addresses.data(), parts.sizes.data(), parts.count(), runs.values.data(),
                              runs.firsts.data(), runs.values.size(), 0, submission.stream());
  } else {
    for (std::size_t i = 0; i < parts.count(); ++i) {
      cu::MemPrefetchAsync(parts.addresses[i], parts.sizes[i], to_driver(parts.pick(locations, i)), 0,
                           submission.stream());
    }
  }
  submission.commit();
}

void discard_batch(const Stream& stream, std::span<const Buffer> buffers) {
  Parts parts = managed_parts(buffers);
  Submission submission(stream);
  require_ordinary_stream(submission, "a discard");
  parts.use_in(submission);
  if (parts.count() == 0) return;
  cu::MemDiscardBatchAsync(parts.addresses.data(), parts.sizes.data(), parts.count(), 0, submission.stream());
  submission.commit();
}

void discard_prefetch_batch(const Stream& stream, std::span<const Buffer> buffers,
                            std::span<const Location> locations) {
  Parts parts = managed_parts(buffers);
  require_one_or_each(locations.size(), buffers.size(), "locations");
  Submission submission(stream);
  require_ordinary_stream(submission, "a discard");
  parts.use_in(submission);
  if (parts.count() == 0) return;
  auto runs = parts.runs(locations, to_driver);
  cu::MemDiscardAndPrefetchBatchAsync(parts.addresses.data(), parts.sizes.data(), parts.count(),
                                      runs.values.data(), runs.firsts.data(), runs.values.size(), 0,
                                      submission.stream());
  submission.commit();
}

}  // namespace tenure
