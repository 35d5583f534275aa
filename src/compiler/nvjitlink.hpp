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
  std::string ptx;  // This is empty if the input's PTX is not known.
};

struct LinkOutcome {
  std::string code;  // This is PTX if the options ask for it, or else a cubin.
  std::exception_ptr failure;
  std::string error_log;
  std::string info_log;
};

// Throws for an option or an input that is refused. `options.arch` must be set. Call it without the GIL.
//
// A link begins and ends within this call. nvJitLink 13.0 keeps pointers to a link in the storage of the
// thread that works on it. That thread's next link crashes if another thread has destroyed the earlier link.
LinkOutcome run_link(std::span<const LinkInput> inputs, const LinkerOptions& options);

// Returns the inputs' LTO IR as one module. The rules of run_link() apply, but every failure is thrown.
std::string link_to_ltoir(std::span<const LinkInput> inputs, const LinkerOptions& options);
// Throws unless nvJitLink is of that version or later. `feature` names what needs it.
void require_nvjitlink(int major, int minor, const char* feature);

// Returns the input as a cubin that has all its symbols, without optimizing it. The result is empty if
// nvJitLink refuses the input, or is too old to do that. Call it without the GIL.
std::string relocatable_cubin(const LinkInput& input, const LinkerOptions& options);

// An nvJitLinkHandle for a user who asks for one. It is made on first use, and any thread may destroy it.
class UserLinkHandle {
 public:
  // Call it without the GIL.
  void* handle(std::span<const LinkInput> inputs, const LinkerOptions& options);
  void reset() { handle_.reset(); }

 private:
  std::mutex mutex_;
  std::shared_ptr<nvJitLink> handle_;
};

// Returns a compiler that assembles PTX.
std::unique_ptr<Compiler> make_ptx_compiler(const Source& source);
// Returns the options of a Program that affect assembling.
LinkerOptions linker_options_of(const ProgramOptions& options);
std::string nvjitlink_build();

}  // namespace tenure::detail
