// The physical memory behind virtual buffers, for sharing it between processes.
#pragma once

#include <vector>

#include "memory/buffer.hpp"
#include "memory/mapping.hpp"
#include "tenure/virtual_memory.hpp"

namespace tenure::detail {

// Beyond any address space, and far from overflowing.
inline constexpr std::size_t kLargestVirtualSize = std::size_t{1} << 56;

using Chunks = std::vector<Hold<Chunk>>;

struct ChunkedMemory {
  Chunks chunks;     // In the order of their addresses.
  std::size_t size;  // The buffer's, which the chunks cover.
};

// Throws for any but a whole buffer that a VirtualMemoryResource has mapped.
ChunkedMemory chunks_of(BufferImpl& buffer);
// True only for a whole virtual buffer with memory of another process in it.
bool has_imported_chunks(const BufferImpl& buffer) noexcept;
// A buffer of `size` bytes that maps the chunks one after another, at a new address.
Buffer map_chunks(const VirtualMemoryResource& resource, const Chunks& chunks, std::size_t size);

}  // namespace tenure::detail
