#include <cstring>

#include "base/text.hpp"
#include "lifetime/access.hpp"
#include "memory/buffer.hpp"
#include "tenure/host_launch.hpp"

namespace tenure {

using namespace detail;

void host_copy_fn(void* args) noexcept {
  HostCopyArgs copy;
  // A caller's own record need not be aligned.
  std::memcpy(&copy, args, sizeof(copy));
  if (copy.nbytes > 0)
    std::memmove(reinterpret_cast<void*>(copy.dst), reinterpret_cast<const void*>(copy.src), copy.nbytes);
}

HostFunction host_copy(const Buffer& destination, const Buffer& source) {
  struct Copy {
    HostCopyArgs args;
    Buffer destination;
    Buffer source;
  };
  if (!destination.is_host_accessible() || !source.is_host_accessible())
    throw std::invalid_argument("a copy on the host needs buffers that the host can reach");
  const HostCopyArgs args{peek<BufferImpl>(destination).address, peek<BufferImpl>(source).address,
                          source.size()};
  if (destination.size() != args.nbytes) {
    throw std::invalid_argument(
        cat("the destination has ", destination.size(), " bytes, and the source has ", args.nbytes));
  }
  if (args.dst < args.src + args.nbytes && args.src < args.dst + args.nbytes)
    throw std::invalid_argument("the destination and the source overlap");
  // A slice outlives the close() of its whole.
  auto copy =
      std::make_shared<Copy>(Copy{args, destination.slice(0, args.nbytes), source.slice(0, args.nbytes)});
  return {host_copy_fn, &copy->args, copy};
}

}  // namespace tenure
