#pragma once

#include <nvJitLink.h>

#include <exception>
#include <mutex>
#include <span>

#include "compiler/compiler.hpp"
#include "tenure/linker.hpp"

namespace tenure::detail {

struct LinkInput {
  CodeType type;
  std::string name;
  std::string image;
  std::string ptx;  // Empty where it is not known.
};

struct LinkOutcome {
  std::string code;  // PTX if the options say so, or else a cubin.
  std::exception_ptr failure;
  std::string error_log;
  std::string info_log;
};

// Throws for an option or an input that is refused. `options` has its arch. Call it while GilRelease.
//
// A link begins and ends within this call. nvJitLink 13.0 leaves pointers to one in the storage of the thread
// that works on it, and that thread's next link crashes if another, such as a collector's, has destroyed it.
LinkOutcome run_link(std::span<const LinkInput> inputs, const LinkerOptions& options);

// An nvJitLinkHandle for a user who asks for one. It is made on first use, and any thread may destroy it.
class SpareLink {
 public:
  // Call it while GilRelease.
  void* handle(std::span<const LinkInput> inputs, const LinkerOptions& options);
  void reset() { handle_.reset(); }

 private:
  std::mutex mutex_;
  std::shared_ptr<nvJitLink> handle_;
};

// Assembles PTX.
std::unique_ptr<Compiler> make_ptx_compiler(const Source& source);
// Those of a Program's options that bear on assembling.
LinkerOptions linker_options_of(const ProgramOptions& options);
std::string nvjitlink_build();

}  // namespace tenure::detail
