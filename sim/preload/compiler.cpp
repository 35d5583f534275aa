#include "preload/compiler.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <vector>

namespace sim::preload {
namespace {

struct Input {
  nvJitLinkInputType type;
  std::string bytes;
};

struct Link {
  std::vector<std::string> options;
  std::vector<Input> inputs;
};

// The links that are open. It is never destroyed, since a thread may link while the process exits.
class Links {
 public:
  static Links& get() {
    static Links& links = *new Links;
    return links;
  }

  // Only one thread at a time may use a link, so the result needs no lock.
  Link& operator[](nvJitLinkHandle handle) {
    const std::lock_guard lock(mutex_);
    return links_[handle];
  }

  void erase(nvJitLinkHandle handle) {
    const std::lock_guard lock(mutex_);
    links_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::map<nvJitLinkHandle, Link> links_;
};

template <class... Arguments>
void call_simulator(const char* name, Arguments... arguments) {
  if (void* function = real_dlsym(RTLD_DEFAULT, name))
    reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

void attach(const void* cubin, std::size_t size, const std::string& ptx) {
  if (!ptx.empty()) call_simulator("tenureSimAttachPtx", cubin, size, ptx.c_str());
}

// Reads text that a compiler gives through one function for the size and another for the content.
template <class Handle>
std::string read_text(const Compiler& compiler, const std::string& getter, Handle handle) {
  std::size_t size = 0;
  if (compiler.call(getter + "Size", handle, &size) != 0) return {};
  std::string text(size, '\0');
  if (compiler.call(getter, handle, text.data()) != 0) return {};
  text.resize(std::strlen(text.c_str()));
  return text;
}

// nvJitLink makes PTX or a cubin, never both, so the PTX of LTO IR takes a second link.
std::string link_to_ptx(const Compiler& linker, const Link& link, bool only_ir) {
  std::vector<const char*> options{"-ptx"};
  for (const std::string& option : link.options) options.push_back(option.c_str());
  nvJitLinkHandle handle = nullptr;
  int failure =
      linker.call("nvJitLinkCreate", &handle, static_cast<std::uint32_t>(options.size()), options.data());
  bool has_input = false;
  for (const auto& [type, bytes] : link.inputs) {
    if (failure || type == NVJITLINK_INPUT_PTX || type == NVJITLINK_INPUT_CUBIN) continue;
    if (only_ir && type != NVJITLINK_INPUT_LTOIR) continue;
    failure = linker.call("nvJitLinkAddData", handle, type, bytes.data(), bytes.size(), "input");
    has_input = true;
  }
  const bool linked = has_input && !failure && linker.call("nvJitLinkComplete", handle) == 0;
  std::string ptx = linked ? read_text(linker, "nvJitLinkGetLinkedPtx", handle) : "";
  if (handle) linker.call("nvJitLinkDestroy", &handle);
  return ptx;
}

// Joins the PTX of every input for which it is known. The simulator links the pieces.
std::string ptx_of(const Compiler& linker, const Link& link) {
  std::string ptx;
  if (std::ranges::count(link.options, "-lto") != 0) {
    ptx = link_to_ptx(linker, link, false);
    // The link fails if a library or a fat binary has no LTO IR in it.
    if (ptx.empty()) ptx = link_to_ptx(linker, link, true);
  }
  const auto append = +[](void* to, const char* text) {
    auto& joined = *static_cast<std::string*>(to);
    joined.append(joined.empty() ? "" : "\n").append(text);
  };
  for (const auto& [type, bytes] : link.inputs) {
    if (type == NVJITLINK_INPUT_PTX) {
      append(&ptx, bytes.c_str());
    } else {
      call_simulator("tenureSimFindPtx", bytes.c_str(), bytes.size(), append, &ptx);
    }
  }
  return ptx;
}

}  // namespace

int get_cubin(const Compiler& nvrtc, nvrtcProgram program, char* cubin) {
  const int result = nvrtc.call("nvrtcGetCUBIN", program, cubin);
  std::size_t size = 0;
  if (result == 0 && nvrtc.call("nvrtcGetCUBINSize", program, &size) == 0 && size != 0)
    attach(cubin, size, read_text(nvrtc, "nvrtcGetPTX", program));
  return result;
}

int create_link(const Compiler& linker, nvJitLinkHandle* link, std::uint32_t count, const char** options) {
  const int result = linker.call("nvJitLinkCreate", link, count, options);
  if (result == 0) Links::get()[*link] = {.options = {options, options + count}};
  return result;
}

int destroy_link(const Compiler& linker, nvJitLinkHandle* link) {
  if (link) Links::get().erase(*link);
  return linker.call("nvJitLinkDestroy", link);
}

int add_data(const Compiler& linker, nvJitLinkHandle link, nvJitLinkInputType type, const void* data,
             std::size_t size, const char* name) {
  const int result = linker.call("nvJitLinkAddData", link, type, data, size, name);
  if (result == 0) Links::get()[link].inputs.push_back({type, {static_cast<const char*>(data), size}});
  return result;
}

int add_file(const Compiler& linker, nvJitLinkHandle link, nvJitLinkInputType type, const char* path) {
  const int result = linker.call("nvJitLinkAddFile", link, type, path);
  if (result != 0) return result;
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  Links::get()[link].inputs.push_back({type, std::move(bytes).str()});
  return result;
}

int get_linked_cubin(const Compiler& linker, nvJitLinkHandle link, void* cubin) {
  const int result = linker.call("nvJitLinkGetLinkedCubin", link, cubin);
  std::size_t size = 0;
  if (result == 0 && linker.call("nvJitLinkGetLinkedCubinSize", link, &size) == 0)
    attach(cubin, size, ptx_of(linker, Links::get()[link]));
  return result;
}

}  // namespace sim::preload
