// The names that users give to buffers. They are kept in a table, so that a buffer without one pays nothing.
#include <mutex>
#include <unordered_map>

#include "base/text.hpp"
#include "driver/library.hpp"
#include "memory/buffer.hpp"

namespace tenure {

using namespace detail;

namespace {

constexpr std::size_t kMaxNameBytes = 1024;

struct Names {
  std::mutex mutex;
  std::unordered_map<const BufferImpl*, std::string> by_buffer;
};

}  // namespace

std::string BufferImpl::name() const {
  if (!is_named_.load() || phase() == Phase::forked) return {};
  auto& names = immortal<Names>();
  const std::lock_guard lock(names.mutex);
  const auto found = names.by_buffer.find(this);
  return found != names.by_buffer.end() ? found->second : std::string();
}

void BufferImpl::set_name(std::string_view name) {
  auto& names = immortal<Names>();
  const std::lock_guard lock(names.mutex);
  names.by_buffer[this] = name;
  is_named_.store(true);
}

void BufferImpl::erase_name() noexcept {
  if (phase() == Phase::forked) return;
  auto& names = immortal<Names>();
  const std::lock_guard lock(names.mutex);
  names.by_buffer.erase(this);
  is_named_.store(false);
}

std::string Buffer::name() const { return acquire<BufferImpl>(*this)->whole().BufferImpl::name(); }

void Buffer::set_name(std::string_view name) const {
  if (name.size() > kMaxNameBytes)
    throw std::invalid_argument(
        cat("a buffer's name has at most ", kMaxNameBytes, " bytes, not ", name.size()));
  const auto buffer = acquire<BufferImpl>(*this);
  BufferImpl& whole = buffer->whole();
  whole.set_name(name);
  if (!DriverLibrary::is_loaded()) return;
  if (const auto name_memory = DriverLibrary::get().name_memory)
    name_memory(whole.address, whole.size, std::string(name).c_str());
}

}  // namespace tenure
