#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenure/error.hpp"
#include "tenure/handle.hpp"
#include "tenure/object_code.hpp"

namespace tenure {

// nvJitLink failed. code() is its nvJitLinkResult, and what() carries the log.
class LinkError : public CudaError {
 public:
  using CudaError::CudaError;
};

// How to link. What is left empty is left to nvJitLink.
struct LinkerOptions {
  std::string name = "<default linker>";  // Of the result.
  // Such as "sm_90". Empty stands for the current device's.
  std::string arch;
  std::optional<int> max_register_count;
  bool time = false;
  bool verbose = false;
  bool link_time_optimization = false;  // LTO IR needs it.
  bool ptx = false;                     // Stop at PTX. All the code must then be LTO IR.
  std::optional<int> optimization_level;
  bool debug = false;
  bool lineinfo = false;
  std::optional<bool> ftz;
  std::optional<bool> prec_div;
  std::optional<bool> prec_sqrt;
  std::optional<bool> fma;
  std::vector<std::string> kernels_used;
  std::vector<std::string> variables_used;
  bool optimize_unused_variables = false;
  std::vector<std::string> ptxas_options;
  std::optional<int> split_compile;
  std::optional<int> split_compile_extended;
  bool no_cache = false;
  // Leave symbols unresolved, for a later Linker that takes the result. Needs nvJitLink 13.2.
  bool incremental = false;

  // The command line for nvJitLink.
  std::vector<std::string> flags() const;
};

// Joins relocatable code of any type. nvJitLink is loaded on first use; with `arch` given, it needs no GPU.
class Linker : public Handle {
 public:
  Linker() = default;
  // Does the work, and throws for an input or an option that is refused. The inputs may be closed afterwards.
  explicit Linker(const std::vector<ObjectCode>& inputs, LinkerOptions options = {});

  // To a cubin, PTX or LTO IR, which knows the inputs' name expressions. May be called any number of times.
  // LTO IR needs nvJitLink 13.3 and link_time_optimization, and no input may be PTX or a cubin.
  ObjectCode link(CodeType target) const;

  // Once link() has been called, they can be read after close() too.
  std::string error_log() const;
  std::string info_log() const;
  // An open nvJitLinkHandle with the same options and inputs. What is done to it has no bearing on link().
  void* handle() const;
};

}  // namespace tenure
