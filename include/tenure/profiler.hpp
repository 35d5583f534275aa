#pragma once

#include <string>

namespace tenure {

// Marks a scope with an NVTX range, which NVIDIA's profilers show with the work that was queued in it. Ranges
// nest, and each belongs to the thread that opened it.
class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name) noexcept;
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();
};

}  // namespace tenure
