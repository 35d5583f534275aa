#include "driver/memory/storage.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace sim {
namespace {

constexpr std::size_t smallest_mapping = 64 << 10;

std::byte* map(std::size_t size, int flags, int descriptor) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, descriptor, 0);
  if (data == MAP_FAILED) fail(CUDA_ERROR_OUT_OF_MEMORY, text("the host could not map ", size, " bytes"));
  return static_cast<std::byte*>(data);
}

struct stat status_of(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return status;
}

int checked(int result) {
  if (result < 0) fail(CUDA_ERROR_OPERATING_SYSTEM, std::strerror(errno));
  return result;
}

}  // namespace

SharedFile::SharedFile(const char* name, std::size_t size) : SharedFile(memfd_create(name, MFD_CLOEXEC)) {
  checked(ftruncate(descriptor_, static_cast<off_t>(size)));
}

SharedFile::SharedFile(int descriptor) : descriptor_(checked(descriptor)) {}
SharedFile::SharedFile(SharedFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

SharedFile::~SharedFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool SharedFile::is_named(const std::string& path, const char* name) {
  std::array<char, 128> target{};
  return readlink(path.c_str(), target.data(), target.size() - 1) > 0 &&
         std::string_view(target.data()).starts_with(text("/memfd:", name, " "));
}

SharedFile SharedFile::adopt(const void* os_handle, const char* name) {
  const auto descriptor = static_cast<int>(address_of(os_handle));
  require(is_named(text("/proc/self/fd/", descriptor), name), "the descriptor is not from a matching export");
  return SharedFile(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
}

int SharedFile::duplicate() const { return checked(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0)); }
std::size_t SharedFile::size() const { return status_of(descriptor_).st_size; }
std::uint64_t SharedFile::identity() const { return status_of(descriptor_).st_ino; }

Storage::Storage(std::size_t size, std::size_t alignment)
    : size_(size),
      backing_(size < smallest_mapping || alignment > page_size() ? Backing::heap : Backing::pages) {
  if (backing_ == Backing::pages) {
    data_ = map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    return;
  }
  data_ = static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(size, alignment)));
  if (!data_) throw std::bad_alloc();
  std::memset(data_, 0, size);
}

Storage::Storage(const SharedFile& file)
    : data_(map(file.size(), MAP_SHARED, file.descriptor())), size_(file.size()), backing_(Backing::file) {}

Storage::~Storage() {
  if (backing_ == Backing::heap) {
    std::free(data_);
  } else {
    munmap(data_, size_);
  }
}

void Storage::discard(std::size_t offset, std::size_t size) const {
  const std::size_t begin = round_up(offset, page_size());
  const std::size_t end = (offset + size) / page_size() * page_size();
  if (backing_ == Backing::heap || begin >= end) return;
  madvise(data_ + begin, end - begin, backing_ == Backing::file ? MADV_REMOVE : MADV_DONTNEED);
}

std::size_t Storage::spoil() const {
  if (backing_ == Backing::heap) {
    std::memset(data_, 0xdd, size_);
    return size_;
  }
  discard(0, round_up(size_, page_size()));
  return size_ / 512;  // Page tables.
}

std::size_t page_size() {
  static const std::size_t size = sysconf(_SC_PAGESIZE);
  return size;
}

std::size_t host_memory_size() {
  static const std::size_t size = sysconf(_SC_PHYS_PAGES) * page_size();
  return size;
}

bool is_host_address(std::uint64_t address) {
  unsigned char resident = 0;
  return mincore(reinterpret_cast<void*>(address / page_size() * page_size()), 1, &resident) == 0;
}

}  // namespace sim
