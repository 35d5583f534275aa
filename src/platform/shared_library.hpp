#pragma once

#include <string>

namespace tenure::detail {

// A shared library that is loaded and is never unloaded, or else an empty value.
class SharedLibrary {
 public:
  // Takes a path, or a name for the loader to look up. If the result is empty, last_error() gives the reason.
  static SharedLibrary load(const std::string& name) noexcept;
  // The result is empty unless the process has loaded that library already.
  static SharedLibrary find_loaded(const std::string& name) noexcept;
  // Describes the calling thread's last failure to load a library.
  static std::string last_error();

  explicit operator bool() const noexcept { return handle_ != nullptr; }
  // Returns null if the library has no such symbol.
  void* symbol(const char* name) const noexcept;
  std::string path() const;
  // Returns the loaded segment of ELF notes that holds the build id. The result is empty if there is no id.
  std::string build_id_notes() const;

 private:
  explicit SharedLibrary(void* handle) noexcept : handle_(handle) {}

  void* handle_;
};

// Returns the path of the loaded library that holds `address`. The result is empty if none does.
std::string library_path_of(const void* address);
// Returns the path of libtenure.so.
std::string own_library_path();

}  // namespace tenure::detail
