#include "graph/memory.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "memory/allocator.hpp"
#include "tenure/graph_memory.hpp"

namespace tenure {
namespace detail {
namespace {

// What a launch leaves allocated. The buffer and the graph both keep it, so it is freed after both.
class UnfreedGraphMemory final : public Resource {
 public:
  explicit UnfreedGraphMemory(ContextState& context)
      : Resource(&context, Release::driver, Visibility::unlisted) {}
  const char* kind() const noexcept override { return "graph's allocation"; }

  CUdeviceptr address = 0;                      // Zero once the graph frees it by itself.
  std::shared_ptr<std::atomic<bool>> launched;  // Null for memory that is known to be allocated.

 private:
  void release() override {
    if (address != 0 && (!launched || launched->load())) context()->free_idle_memory(address);
  }
};

class GraphAllocation final : public OwnedBuffer {
 public:
  // `capture` is null for memory that is adopted outside a capture.
  GraphAllocation(std::size_t size, Allocator& allocator, StreamImpl& stream, UnfreedGraphMemory& unfreed,
                  BuilderCapture* capture)
      : OwnedBuffer(stream.context(), Release::driver, 0, size, allocator, stream),
        capture(capture),
        allocator_(allocator),
        unfreed_(unfreed) {
    keep(unfreed);
    if (capture != nullptr) keep(*capture);
  }

  std::shared_ptr<MemoryResource> memory_resource() override { return allocator_.facade(); }
  Ownership ownership() const noexcept override { return Ownership::graph; }
  void set_address(CUdeviceptr allocated) noexcept { address = unfreed_.address = allocated; }

  BuilderCapture* const capture;
  // The latest node that uses it on each stream, or in each conditional. Needs the table's mutex.
  std::map<const void*, CUgraphNode> users;

 private:
  void release() override {
    if (capture == nullptr || address == 0 || capture->stage != BuilderCapture::Stage::active) return;
    const Hold<StreamImpl> target = stream_for_free();
    if (follow_users(target->queue()) &&
        !target->queue().submit({.what = op::GraphFree{address}, .only_in = capture}).is_declined())
      unfreed_.address = 0;
  }

  // Makes the next node on that stream follow all that use the buffer. Returns false if the capture is over.
  bool follow_users(StreamQueue& queue) const {
    CUstream target = queue.flushed();
    const auto paused = queue.pause();
    const std::lock_guard lock(capture->table.mutex);
    const CaptureInfo info(target);
    if (!capture->includes(info)) return false;
    std::vector<CUgraphNode> others = users_beside(target, info);
    if (!others.empty())
      cu::StreamUpdateCaptureDependencies(target, others.data(), nullptr, others.size(),
                                          CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    return true;
  }

  // Its own, unless that may have been joined already, so that another node would be left unjoined.
  Hold<StreamImpl> stream_for_free() const {
    const std::lock_guard lock(capture->table.mutex);
    const auto branch = std::ranges::find(capture->branches, stream().id(), &StreamImpl::id);
    return Hold<StreamImpl>(branch != capture->branches.end() ? **branch : capture->origin);
  }

  // The nodes that a free on `target` has to follow, and does not by itself.
  std::vector<CUgraphNode> users_beside(CUstream target, const CaptureInfo& info) const {
    const std::span frontier(info.frontier.nodes, info.frontier.count);
    std::vector<CUgraphNode> nodes;
    const auto add = [&](CUgraphNode node) {
      if (std::ranges::count(frontier, node) + std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    };
    for (const auto& [where, node] : users) {
      if (where != target) add(node);
    }
    // Other libraries' work is ordered before a free on the buffer's own stream.
    if (!stream().has_handle(target) && lasting_timeline() != nullptr && stream().timeline().is_capturing()) {
      const CaptureInfo own(stream().queue().flushed());
      if (capture->includes(own))
        std::ranges::for_each(std::span(own.frontier.nodes, own.frontier.count), add);
    }
    return nodes;
  }

  Allocator& allocator_;
  UnfreedGraphMemory& unfreed_;
};

// Empty unless the stream is capturing.
Hold<BuilderCapture> builder_capture_of(StreamImpl& stream) {
  const DriverScope scope(stream.context());
  if (!stream.timeline().is_capturing()) return {};
  Hold<Resource> hold;
  auto* capture = dynamic_cast<BuilderCapture*>(&Capture::of(stream.queue().flushed(), hold));
  if (capture == nullptr)
    throw Error("a GraphMemoryResource serves a GraphBuilder's capture, and this is another library's");
  return Hold<BuilderCapture>(*capture);
}

// From here on the table's nodes are checked for its own allocations. Needs its mutex.
const std::shared_ptr<std::atomic<bool>>& watch_launches(GraphTable& table) {
  if (!table.launched) table.launched = std::make_shared<std::atomic<bool>>(false);
  return table.launched;
}

class GraphAllocator final : public Allocator {
 public:
  explicit GraphAllocator(int device)
      : Allocator(Release::plain, Visibility::permanent, {.device_id = device}) {}

  const char* kind() const noexcept override { return "GraphMemoryResource"; }
  std::shared_ptr<MemoryResource> facade() override {
    return std::make_shared<GraphMemoryResource>(to_handle<GraphMemoryResource>(*this));
  }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    const auto target = StreamImpl::resolve(stream);
    if (target->context()->device() != memory_kind.device_id) {
      throw std::invalid_argument(cat("this GraphMemoryResource is of device ", memory_kind.device_id,
                                      ", and the stream of device ", target->context()->device()));
    }
    const auto capture = builder_capture_of(*target);
    constexpr auto kNotCapturing = "a GraphMemoryResource cannot allocate on a stream that is not capturing";
    if (!capture) throw Error(kNotCapturing);
    const auto unfreed = make<UnfreedGraphMemory>(*target->context());
    auto buffer = make<GraphAllocation>(size, *this, *target, *unfreed, capture.get());
    if (size == 0) return buffer;
    GraphTable& table = capture->table;
    {
      const TableLock lock(table);
      unfreed->launched = watch_launches(table);
    }
    // The node keeps the remainder. It does not keep the buffer, which only notes the node as its first user.
    const std::array<Resource*, 2> uses{unfreed.get(), buffer.get()};
    if (target->queue()
            .submit(
                {.what = op::GraphAllocate{size, &unfreed->address}, .uses = uses, .only_in = capture.get()})
            .is_declined())
      throw Error(kNotCapturing);
    buffer->address = unfreed->address;
    const TableLock lock(table);
    table.allocation_bytes += size;
    return buffer;
  }

  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& stream) override {
    const auto target = StreamImpl::resolve(stream);
    const auto capture = called_by_driver() ? Hold<BuilderCapture>() : builder_capture_of(*target);
    auto buffer = make<GraphAllocation>(size, *this, *target, *make<UnfreedGraphMemory>(*target->context()),
                                        capture.get());
    if (capture) {
      const TableLock lock(capture->table);
      watch_launches(capture->table);
    }
    buffer->set_address(address);
    return buffer;
  }
};

std::uint64_t attribute(int device, CUgraphMem_attribute which) {
  cuuint64_t value = 0;
  const DriverScope scope;
  cu::DeviceGetGraphMemAttribute(device, which, &value);
  return value;
}

void reset(int device, CUgraphMem_attribute which) {
  cuuint64_t zero = 0;
  const DriverScope scope;
  cu::DeviceSetGraphMemAttribute(device, which, &zero);
}

}  // namespace

bool is_allocated_within(const BuilderCapture& capture, Resource& resource, CUstream stream,
                         CUgraphNode node) {
  auto* buffer = dynamic_cast<BufferImpl*>(&resource);
  auto* allocation = buffer != nullptr ? dynamic_cast<GraphAllocation*>(&buffer->whole()) : nullptr;
  const GraphTable& table = capture.table;
  if (allocation == nullptr || allocation->capture == nullptr || &allocation->capture->table != &table)
    return false;
  // For work in a body, the free follows the conditional around that.
  const void* where = stream;
  for (GraphTable::Index graph = capture.graph; graph != allocation->capture->graph;) {
    if (graph == GraphTable::kRoot) return false;
    const GraphTable::Index around = table[graph].parent;
    where = node = table.node(around);
    graph = table[around].parent;
  }
  if (node != nullptr) allocation->users[where] = node;
  return true;
}

}  // namespace detail

using namespace detail;

GraphMemoryResource::GraphMemoryResource(const Device& device) {
  struct Table {
    std::mutex mutex;
    std::unordered_map<int, GraphMemoryResource> of_device;
  };
  const auto fresh = to_handle<GraphMemoryResource>(make<GraphAllocator>(device.device_id()));
  auto& table = immortal<Table>();
  const std::lock_guard lock(table.mutex);
  *this = table.of_device.try_emplace(device.device_id(), fresh).first->second;
}

void GraphMemoryResource::trim() const {
  const DriverScope scope;
  cu::DeviceGraphMemTrim(device_id());
}

std::uint64_t GraphMemoryResourceAttributes::reserved_mem_current() const {
  return attribute(device_id, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
}
std::uint64_t GraphMemoryResourceAttributes::reserved_mem_high() const {
  return attribute(device_id, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
}
std::uint64_t GraphMemoryResourceAttributes::used_mem_current() const {
  return attribute(device_id, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT);
}
std::uint64_t GraphMemoryResourceAttributes::used_mem_high() const {
  return attribute(device_id, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH);
}
void GraphMemoryResourceAttributes::reset_reserved_mem_high() const {
  reset(device_id, CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
}
void GraphMemoryResourceAttributes::reset_used_mem_high() const {
  reset(device_id, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH);
}

}  // namespace tenure
