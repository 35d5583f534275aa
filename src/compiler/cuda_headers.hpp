// The headers of CUDA, CUB, Thrust and libcu++ that go with the NVRTC in use.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

namespace tenure::detail {

struct CudaHeaders {
  std::vector<std::string> folders;  // This is empty if none were found.
  // The path within its folder of each file and each subfolder. That of a subfolder ends with a slash.
  std::set<std::string, std::less<>> names;
  // A digest of every file's path, size and modification time. Only an installer changes these files, so it
  // stands for their contents, which a cache hit could not afford to read.
  std::string digest;
};

// The first call in a process looks for them, and may have NVRTC unpack its own. Call it without the GIL.
const CudaHeaders& cuda_headers();

}  // namespace tenure::detail
