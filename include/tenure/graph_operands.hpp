// The values that a graph's nodes are made from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tenure/buffer.hpp"

namespace tenure {

// Memory that a node reads or writes, and what the node keeps for it.
struct GraphOperand {
  GraphOperand(const Buffer& buffer) : address(buffer.as_argument().integer), holder(buffer) {}
  GraphOperand(CUdeviceptr address, Buffer holder) : address(address), holder(std::move(holder)) {}
  // Without an owner, the memory is the caller's to keep valid, unless it is in one of our buffers.
  GraphOperand(CUdeviceptr address, Owner owner = {}) : address(address) {
    if (owner)
      holder = Buffer::from_handle(0, 0, std::move(owner));  // Nothing is known of the memory's bounds.
  }

  CUdeviceptr address;
  std::optional<Buffer> holder;
};

// `height` rows of `width` elements, which all get `value`.
struct MemsetPattern {
  std::uint32_t value = 0;
  unsigned element_size = 1;  // 1, 2 or 4 bytes.
  std::size_t width = 0;
  std::size_t height = 1;
  std::size_t pitch = 0;  // The bytes from one row to the next.
};

// In these two, what is left out stays as it is.
struct MemsetChanges {
  std::optional<GraphOperand> dst;
  std::optional<std::uint32_t> value;
  std::optional<unsigned> element_size;
  std::optional<std::size_t> width;
  std::optional<std::size_t> height;
  std::optional<std::size_t> pitch;
};

struct MemcpyChanges {
  std::optional<GraphOperand> dst;
  std::optional<GraphOperand> src;
  std::optional<std::size_t> size;
};

enum class GraphMemoryType : std::uint8_t { device, host, managed };

struct GraphAllocOptions {
  std::optional<int> device;  // The current one by default.
  GraphMemoryType memory_type = GraphMemoryType::device;
  std::vector<int> peer_access;  // The other devices that may read and write it.
};

enum class GraphConditionalType : std::uint8_t { if_, while_, switch_ };

// The value that one conditional node tests. A kernel takes it as a cudaGraphConditionalHandle, and sets it
// with cudaGraphSetConditional.
struct GraphCondition {
  Argument as_argument() const noexcept { return handle; }
  bool operator==(const GraphCondition&) const = default;

  std::uint64_t handle = 0;
  std::uint64_t graph = 0;  // Identifies the outermost graph that it was made for.
};

}  // namespace tenure
