// The host memory behind simulated memory.
#pragma once

#include "driver/base/api.hpp"

namespace sim {

// A file in memory, which other processes reach through its descriptor.
class SharedFile {
 public:
  SharedFile(const char* name, std::size_t size);
  // Takes over a descriptor; fails for -1.
  explicit SharedFile(int descriptor);
  SharedFile(SharedFile&& other) noexcept;
  ~SharedFile();

  // Whether the link at `path`, under /proc, leads to a file that was made with this name.
  static bool is_named(const std::string& path, const char* name);
  // Duplicates a descriptor that a program handed us, if it is of such a file.
  static SharedFile adopt(const void* os_handle, const char* name);

  int descriptor() const { return descriptor_; }
  int duplicate() const;
  std::size_t size() const;
  std::uint64_t identity() const;

 private:
  int descriptor_;
};

// Zeroed at first. Large blocks cost nothing until they are touched.
class Storage {
 public:
  explicit Storage(std::size_t size, std::size_t alignment = 16);
  explicit Storage(const SharedFile& file);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool is_shared() const { return backing_ == Backing::file; }
  // Gives the whole pages of a range back to the system.
  void discard(std::size_t offset, std::size_t size) const;
  // Wipes it, so that a host that goes on reading doesn't find its data. Returns about what it still costs.
  std::size_t spoil() const;

 private:
  enum class Backing { heap, pages, file };
  std::byte* data_ = nullptr;
  std::size_t size_;
  Backing backing_;
};

std::size_t page_size();
std::size_t host_memory_size();
// Whether the host has anything mapped there.
bool is_host_address(std::uint64_t address);

}  // namespace sim
