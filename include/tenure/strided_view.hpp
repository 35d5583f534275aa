#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tenure/buffer.hpp"
#include "tenure/data_type.hpp"

// From dlpack.h.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tenure {

// Where an array's memory is.
struct Residence {
  // DLPack's numbers.
  enum class Kind : std::uint8_t { host = 1, device = 2, pinned = 3, managed = 13 };

  Kind kind = Kind::host;
  int device_id = 0;  // Zero unless the kind is `device`.

  static Residence of(const Buffer& buffer);
  bool is_device_accessible() const noexcept { return kind != Kind::host; }
  bool is_host_accessible() const noexcept { return kind != Kind::device; }
  bool operator==(const Residence&) const = default;
};

struct Layout {
  DataType type;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  // In elements. Empty stands for rows one after the other, as in C.
  std::size_t offset = 0;             // Of the first element, in bytes.
  bool readonly = false;
};

struct ExportOptions {
  // The stream on which the consumer will work. It is made to wait for the work that was given the memory,
  // and the memory is kept for its work as by Buffer::record_use.
  std::optional<CUstream> stream;
  // What to call the memory, for a consumer that knows only `host` and `device`. It must be true of it.
  std::optional<Residence> residence;
};

// An array: typed elements in a buffer. It keeps the memory, also after that buffer is closed.
class StridedView {
 public:
  // Throws if an element would lie outside the buffer. Without a residence, the buffer is asked.
  StridedView(const Buffer& memory, Layout layout, std::optional<Residence> residence = {});

  // These take over the tensor, even where they throw. Its deleter runs once no view or work needs the
  // memory. They order nothing: the producer does that.
  static StridedView from_dlpack(DLManagedTensorVersioned* tensor);
  static StridedView from_dlpack(DLManagedTensor* tensor);
  // The tensor keeps the memory until its deleter is called, which any thread may do at any time.
  DLManagedTensorVersioned* to_dlpack(const ExportOptions& options = {}) const;
  // The form before DLPack 1.0, which cannot say that an array is read-only, and so refuses one.
  DLManagedTensor* to_legacy_dlpack(const ExportOptions& options = {}) const;

  // The bytes from its lowest element to its highest. Whatever keeps this keeps the memory.
  const Buffer& buffer() const noexcept { return buffer_; }
  // Of the element whose indices are all zero.
  CUdeviceptr address() const { return buffer_.handle() + layout_.offset; }
  DataType type() const noexcept { return layout_.type; }
  std::span<const std::int64_t> shape() const noexcept { return layout_.shape; }
  // In elements, and one for each dimension.
  std::span<const std::int64_t> strides() const noexcept { return layout_.strides; }
  // The number of elements.
  std::int64_t size() const noexcept;
  Residence residence() const noexcept { return residence_; }
  bool is_readonly() const noexcept { return layout_.readonly; }
  // Whether the elements fill the bytes from address() on, each once, in any order of the dimensions.
  bool is_dense() const noexcept;
  // Relative to buffer().
  const Layout& layout() const noexcept { return layout_; }

  // Both must be dense, with the same shape, strides and type.
  void copy_from(const StridedView& source, const Stream& stream) const;
  // Queues a fill of a dense array with a number, which is converted by value to the array's type.
  void fill(const Argument& number, const Stream& stream) const;
  // Copies the bytes of buffer() to the host, and waits for that. The copy follows the work on `stream`, or
  // without one all the work on the array's device.
  void read(std::span<std::byte> destination, const std::optional<Stream>& stream = {}) const;

  // Its address. Throws unless it is dense, and in memory that kernels can reach.
  Argument as_argument() const;
  // Its address, for a kernel that knows the strides. The array need not be dense.
  Argument allow_gaps() const;

 private:
  Buffer buffer_;
  Layout layout_;
  Residence residence_;
};

}  // namespace tenure
