#include "graph/memory.hpp"

#include <algorithm>
#include <map>

#include "memory/allocator.hpp"
#include "stream/submission.hpp"
#include "tenure/graph_memory.hpp"

namespace tenure {
namespace detail {
namespace {

// What a launch leaves allocated. The buffer and the graph both keep it, so it is freed after both.
class Remainder final : public Resource {
 public:
  explicit Remainder(ContextState& context) : Resource(&context, kCallsDriver | kUnlisted) {}
  const char* kind() const noexcept override { return "graph's allocation"; }

  CUdeviceptr address = 0;                      // Zero once the graph frees it by itself.
  std::shared_ptr<std::atomic<bool>> launched;  // Null for memory that is known to be allocated.

 private:
  void release() override {
    if (address != 0 && (!launched || launched->load()))
      cu::MemFreeAsync(address, context()->cleanup_stream());
  }
};

class GraphAllocation final : public OwnedBuffer {
 public:
  // `session` is null for memory that is adopted outside a capture.
  GraphAllocation(std::size_t size, Allocator& allocator, StreamImpl& stream, Remainder& remainder,
                  Session* session)
      : OwnedBuffer(stream.home, kCallsDriver, 0, size, allocator, stream),
        session(session),
        allocator_(allocator),
        remainder_(remainder) {
    keep(remainder);
    if (session != nullptr) keep(*session);
  }

  std::shared_ptr<MemoryResource> memory_resource() override { return allocator_.facade(); }
  void set_address(CUdeviceptr allocated) noexcept { address = remainder_.address = allocated; }

  Session* const session;
  // The latest node that uses it on each stream, or in each conditional. Needs the tree's mutex.
  std::map<const void*, CUgraphNode> users;

 private:
  void release() override {
    if (session == nullptr || address == 0 || session->stage != Session::Stage::active) return;
    const Hold<StreamImpl> target = stream_for_free();
    const Submission submission(*target);
    const std::lock_guard lock(session->tree.mutex);
    const CaptureInfo info(target->handle);
    if (!session->includes(info)) return;
    std::vector<CUgraphNode> others = users_beside(*target, info);
    if (!others.empty()) {
      cu::StreamUpdateCaptureDependencies(target->handle, others.data(), nullptr, others.size(),
                                          CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    }
    cu::MemFreeAsync(address, target->handle);
    remainder_.address = 0;
  }

  // Its own, unless that may have been joined already, so that another node would be left unjoined.
  Hold<StreamImpl> stream_for_free() const {
    const std::lock_guard lock(session->tree.mutex);
    const auto branch = std::ranges::find(session->branches, stream().handle, &StreamImpl::handle);
    return Hold<StreamImpl>(branch != session->branches.end() ? **branch : session->origin);
  }

  // The nodes that a free on `target` has to follow, and does not by itself.
  std::vector<CUgraphNode> users_beside(const StreamImpl& target, const CaptureInfo& info) const {
    const std::span frontier(info.frontier.nodes, info.frontier.count);
    std::vector<CUgraphNode> nodes;
    const auto add = [&](CUgraphNode node) {
      if (std::ranges::count(frontier, node) + std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    };
    for (const auto& [where, node] : users) {
      if (where != target.handle) add(node);
    }
    // Other libraries' work is ordered before a free on the buffer's own stream.
    if (stream().handle != target.handle && lasting_timeline() != nullptr) {
      const CaptureInfo own(stream().handle);
      if (session->includes(own))
        std::ranges::for_each(std::span(own.frontier.nodes, own.frontier.count), add);
    }
    return nodes;
  }

  Allocator& allocator_;
  Remainder& remainder_;
};

// Empty unless the stream is capturing.
Hold<Session> session_of(StreamImpl& stream) {
  const DriverScope scope(stream.home);
  if (!stream.timeline->is_capturing()) return {};
  const Hold<Capture> capture = Capture::of(stream.handle);
  auto* session = dynamic_cast<Session*>(capture.get());
  if (session == nullptr)
    throw Error("a GraphMemoryResource serves a GraphBuilder's capture, and this is another library's");
  return Hold<Session>(*session);
}

// From here on the tree's nodes are checked for its own allocations. Needs its mutex.
const std::shared_ptr<std::atomic<bool>>& watch_launches(Tree& tree) {
  if (!tree.launched) tree.launched = std::make_shared<std::atomic<bool>>(false);
  return tree.launched;
}

class GraphAllocator final : public Allocator {
 public:
  explicit GraphAllocator(int device) : Allocator(nullptr, kPermanent | kUnlisted, {.device_id = device}) {}

  const char* kind() const noexcept override { return "GraphMemoryResource"; }
  std::shared_ptr<MemoryResource> facade() override {
    return std::make_shared<GraphMemoryResource>(to_handle<GraphMemoryResource>(*this));
  }

  Hold<BufferImpl> allocate(std::size_t size, const Stream& stream) override {
    const auto target = StreamImpl::resolve(stream);
    if (target->home->device() != memory_kind.device_id) {
      throw std::invalid_argument(cat("this GraphMemoryResource is of device ", memory_kind.device_id,
                                      ", and the stream of device ", target->home->device()));
    }
    const auto session = session_of(*target);
    constexpr auto kNotCapturing = "a GraphMemoryResource cannot allocate on a stream that is not capturing";
    if (!session) throw Error(kNotCapturing);
    const auto remainder = make<Remainder>(*target->home);
    auto buffer = make<GraphAllocation>(size, *this, *target, *remainder, session.get());
    if (size == 0) return buffer;
    const auto bundle = make<Bundle>(target->home, "allocation");
    bundle->keep(*remainder);

    const Submission submission(*target);
    Tree& tree = session->tree;
    const std::lock_guard lock(tree.mutex);
    if (!session->includes(CaptureInfo(target->handle))) throw Error(kNotCapturing);
    remainder->launched = watch_launches(tree);
    CUdeviceptr address = 0;
    cu::MemAllocAsync(&address, size, target->handle);
    buffer->set_address(address);
    CUgraphNode node = CaptureInfo(target->handle).tail();
    if (node != nullptr) buffer->users[target->handle] = node;
    tree.allocation_bytes += size;
    tree.note(session->graph, node, *bundle);
    return buffer;
  }

  Hold<BufferImpl> adopt(CUdeviceptr address, std::size_t size, const Stream& stream) override {
    const auto target = StreamImpl::resolve(stream);
    const auto session = called_by_driver() ? Hold<Session>() : session_of(*target);
    auto buffer = make<GraphAllocation>(size, *this, *target, *make<Remainder>(*target->home), session.get());
    if (session) {
      const TreeLock lock(session->tree);
      watch_launches(session->tree);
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

bool is_allocated_within(const Session& session, Resource& resource, CUstream stream, CUgraphNode node) {
  auto* buffer = dynamic_cast<BufferImpl*>(&resource);
  auto* allocation = buffer != nullptr ? dynamic_cast<GraphAllocation*>(&buffer->whole()) : nullptr;
  const Tree& tree = session.tree;
  if (allocation == nullptr || allocation->session == nullptr || &allocation->session->tree != &tree)
    return false;
  // For work in a body, the free follows the conditional around that.
  const void* where = stream;
  for (Tree::Index graph = session.graph; graph != allocation->session->graph;) {
    if (graph == Tree::kRoot) return false;
    const Tree::Index around = tree[graph].parent;
    where = node = tree.node(around);
    graph = tree[around].parent;
  }
  if (node != nullptr) allocation->users[where] = node;
  return true;
}

}  // namespace detail

using namespace detail;

GraphMemoryResource::GraphMemoryResource(const Device& device) {
  struct Table {
    SpinLock lock;
    std::unordered_map<int, GraphMemoryResource> of_device;
  };
  const auto fresh = to_handle<GraphMemoryResource>(make<GraphAllocator>(device.device_id()));
  auto& table = immortal<Table>();
  const std::lock_guard lock(table.lock);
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
