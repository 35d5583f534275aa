#include "driver/memory/transfer.hpp"

#include <algorithm>
#include <cstring>

#include "driver/memory/array.hpp"
#include "driver/memory/checker.hpp"
#include "driver/memory/races.hpp"
#include "driver/memory/virtual.hpp"

namespace sim {
namespace {

// Walks through device addresses without the lock, which it takes only to enter an allocation.
class Cursor {
 public:
  Cursor(Execution& execution, const char* name, bool write, bool pageable = false)
      : execution_(execution), accessor_{name, any_device}, write_(write) {
    if (pageable) region_.end = std::numeric_limits<std::uint64_t>::max();
  }

  // As much of a range as is in one piece. Empty after an illegal access.
  std::span<std::byte> at(std::uint64_t address, std::size_t size) {
    if (address < region_.begin || address >= region_.end) {
      const std::lock_guard lock(driver_lock());
      const auto region = reach(execution_, accessor_, address, 1, write_);
      if (!region) return {};
      region_ = *region;
    }
    auto* host = reinterpret_cast<std::byte*>(address_of(region_.host) + address - region_.begin);
    return {host, std::min<std::size_t>(size, region_.end - address)};
  }

  // Where the last piece is.
  const ptx::Region& region() const { return region_; }

 private:
  Execution& execution_;
  Accessor accessor_;
  bool write_;
  ptx::Region region_;
};

class FillTask : public Task {
 public:
  explicit FillTask(const CUDA_MEMSET_NODE_PARAMS_v2& params) : params_(params) {}
  std::string summary() const override { return text(Hex{params_.dst}, " = ", params_.value); }

  CUgraphNodeParams describe() const override {
    CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_MEMSET};
    params.memset = params_;
    return params;
  }

  void run(Execution& execution) const override {
    Cursor cursor(execution, "a memset", true);
    const Unlocked unlocked;
    std::optional<CheckedWork> work;
    if (settings().check_races) work.emplace(execution, "a memset");
    for (std::size_t row = 0; row < params_.height; ++row) {
      const std::size_t width = params_.width * params_.elementSize;
      for (std::size_t done = 0; done < width;) {
        const std::uint64_t address = params_.dst + row * params_.pitch + done;
        const auto piece = cursor.at(address, width - done);
        if (piece.empty() || (work && !check(*work, cursor.region(), address, piece.size()))) return;
        fill(piece);
        done += piece.size();
      }
    }
  }

 private:
  bool check(CheckedWork& work, const ptx::Region& region, std::uint64_t address, std::size_t size) const {
    std::vector<std::byte> values(std::min<std::size_t>(size, 64 << 10));
    fill(values);
    for (std::size_t done = 0; done < size; done += values.size()) {
      const std::size_t piece = std::min(values.size(), size - done);
      if (!work.access(region, address + done, piece, ptx::AccessKind::write, values.data())) return false;
    }
    return true;
  }

  void fill(std::span<std::byte> piece) const {
    std::size_t filled = std::min<std::size_t>(params_.elementSize, piece.size());
    std::memcpy(piece.data(), &params_.value, filled);
    for (; filled < piece.size(); filled *= 2) {
      std::memcpy(piece.data() + filled, piece.data(), std::min(filled, piece.size() - filled));
    }
  }

  CUDA_MEMSET_NODE_PARAMS_v2 params_;
};

struct Operand {
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  CUarray array;
  std::size_t x, y, z, pitch, rows;
};

CopyTask::Side side_of(Operand operand, const CUDA_MEMCPY3D& copy) {
  require(operand.type >= CU_MEMORYTYPE_HOST && operand.type <= CU_MEMORYTYPE_UNIFIED,
          "unknown type of memory");
  std::uint64_t base = operand.type == CU_MEMORYTYPE_HOST ? address_of(operand.host) : operand.device;
  const bool is_array = operand.type == CU_MEMORYTYPE_ARRAY;
  if (is_array) {
    const auto array = lookup<Array>(operand.array);
    base = array->memory->begin;
    operand.pitch = array->pitch();
    operand.rows = array->rows();
  }
  if (!operand.pitch || (!is_array && copy.Height == 1 && copy.Depth == 1 && !operand.y && !operand.z)) {
    operand.pitch = operand.x + copy.WidthInBytes;
  }
  if (!operand.rows || (!is_array && copy.Depth == 1 && !operand.z)) operand.rows = operand.y + copy.Height;
  require(operand.x <= operand.pitch && copy.WidthInBytes <= operand.pitch - operand.x &&
              operand.y <= operand.rows && copy.Height <= operand.rows - operand.y,
          "the copy is wider than the pitch, or higher than a slice");
  const std::size_t slice = extent_of(operand.pitch, operand.rows, operand.pitch);
  const std::uint64_t address =
      base + operand.x + operand.y * operand.pitch + extent_of(slice, operand.z, slice);
  const std::size_t extent =
      extent_of(extent_of(copy.WidthInBytes, copy.Height, operand.pitch), copy.Depth, slice);
  if (extent == 0) return {};
  const auto allocation = allocation_at(base);
  const bool pageable = !allocation && !is_device_address(base) && !is_reserved_address(base);
  if (pageable) {
    require(operand.type != CU_MEMORYTYPE_DEVICE, "an operand is not device memory");
    require(is_host_address(address) && is_host_address(address + extent - 1),
            "an operand is not in any memory");
  } else {
    check_range(base, address - base + extent);
  }
  const bool on_host = pageable || (allocation && allocation->place != Allocation::Place::device);
  const bool pinned = allocation && (allocation->origin == Allocation::Origin::pinned ||
                                     allocation->origin == Allocation::Origin::registered);
  return {address, operand.pitch, slice, pageable, on_host, pageable || pinned};
}

}  // namespace

std::size_t extent_of(std::size_t width, std::size_t rows, std::size_t pitch) {
  if (width == 0 || rows == 0) return 0;
  std::size_t extent = 0;
  const bool overflows =
      __builtin_mul_overflow(rows - 1, pitch, &extent) || __builtin_add_overflow(extent, width, &extent);
  require(!overflows && !(extent >> 60), "the size is too large");
  return extent;
}

void check_range(std::uint64_t address, std::size_t size) {
  auto allocation = allocation_at(address);
  if (is_graph_address(address) && (!allocation || allocation->freed)) return;
  if (!allocation) fail(CUDA_ERROR_INVALID_VALUE, text(Hex{address}, " is in no allocation"));
  while (size > allocation->end() - address) {
    const auto next = allocation_at(allocation->end());
    if (allocation->origin != Allocation::Origin::mapping || !next) {
      fail(CUDA_ERROR_INVALID_VALUE, text(size, " bytes at ", Hex{address}, " run past the end of the ",
                                          allocation->size, "-byte allocation at ", Hex{allocation->begin}));
    }
    allocation = next;
  }
}

CopyTask::CopyTask(const CUDA_MEMCPY3D& p, CUcontext context)
    : params_(p),
      context_(context),
      from_(side_of({p.srcMemoryType, p.srcHost, p.srcDevice, p.srcArray, p.srcXInBytes, p.srcY, p.srcZ,
                     p.srcPitch, p.srcHeight},
                    p)),
      to_(side_of({p.dstMemoryType, p.dstHost, p.dstDevice, p.dstArray, p.dstXInBytes, p.dstY, p.dstZ,
                   p.dstPitch, p.dstHeight},
                  p)) {}

void CopyTask::stage_source() {
  const std::size_t width = params_.WidthInBytes;
  staged_.resize(size());
  const Side packed{address_of(staged_.data()), width, width * params_.Height, true, true};
  for (std::size_t row = 0; row < params_.Height * params_.Depth; ++row) {
    std::memcpy(&staged_[row * width], reinterpret_cast<const void*>(row_of(from_, row)), width);
  }
  from_ = packed;
}

std::uint64_t CopyTask::row_of(const Side& side, std::size_t row) const {
  return side.address + row / params_.Height * side.slice + row % params_.Height * side.pitch;
}

void CopyTask::run(Execution& execution) const {
  Cursor source(execution, "a copy", false, from_.pageable);
  Cursor target(execution, "a copy", true, to_.pageable);
  const Unlocked unlocked;
  std::optional<CheckedWork> work;
  if (settings().check_races) work.emplace(execution, "a copy");
  for (std::size_t row = 0; row < params_.Height * params_.Depth; ++row) {
    for (std::size_t done = 0; done < params_.WidthInBytes;) {
      const auto from = source.at(row_of(from_, row) + done, params_.WidthInBytes - done);
      if (from.empty()) return;
      const auto to = target.at(row_of(to_, row) + done, from.size());
      if (to.empty()) return;
      if (work && !work->copy(source.region(), row_of(from_, row) + done, target.region(),
                              row_of(to_, row) + done, to.size()))
        return;
      std::memmove(to.data(), from.data(), to.size());
      done += to.size();
    }
  }
}

CUgraphNodeParams CopyTask::describe() const {
  CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_MEMCPY};
  params.memcpy = {.copyCtx = context_, .copyParams = params_};
  return params;
}

std::string CopyTask::summary() const {
  return text(size(), " bytes from ", Hex{from_.address}, " to ", Hex{to_.address});
}

TaskPtr make_copy_task(const CUDA_MEMCPY3D& params, CUcontext context) {
  auto task = std::make_shared<CopyTask>(params, context);
  require(!task->empty(), "the copy is empty");
  return task;
}

TaskPtr make_fill_task(const CUDA_MEMSET_NODE_PARAMS_v2& params, bool captured) {
  const unsigned element = params.elementSize;
  require(element == 1 || element == 2 || element == 4, "the element size must be 1, 2 or 4");
  require(params.width > 0 && params.height > 0, "the memset is empty");
  const std::size_t width = extent_of(element, params.width, element);
  require(params.height == 1 || (params.pitch >= width && params.pitch % element == 0),
          "the pitch is too small, or misaligned");
  require(params.dst % element == 0, "the address is misaligned");
  const std::size_t extent = extent_of(width, params.height, params.pitch);
  if (!captured) check_range(params.dst, extent);
  return std::make_shared<FillTask>(params);
}

}  // namespace sim
