// A module once decoded: every name is a number, and every instruction points at the code that runs it.
#pragma once

#include "ptx/engine.hpp"
#include "ptx/source_lines.hpp"
#include "ptx/types.hpp"

namespace sim::ptx {

struct Context;
struct Instruction;

inline constexpr std::uint32_t kProcessors = 132;  // As on an H100.
inline constexpr unsigned kWarpSize = 32;
using Lanes = std::uint32_t;  // A bit for each thread of a warp.

// A row of kWarpSize words: a register of the running frame or, with kConstant set, one of the module's
// constants.
using Operand = std::uint32_t;
inline constexpr Operand kConstant = 1U << 31;
// The registers that every frame has. kSink takes the results that nobody reads.
enum : Operand { kFramePointer, kStackPointer, kCarry, kSink, kReservedRegisters };

// Generic addresses of what the driver doesn't allocate: a window of 4 GiB each, above any host address.
inline constexpr Word kWindowMask = 0xFFFF'FFFF;
inline constexpr Word kSharedWindow = Word{0x1000'0000} << 32;
inline constexpr Word kLocalWindow = Word{0x1000'0001} << 32;
inline constexpr Word kParameterWindow = Word{0x1000'0002} << 32;
inline constexpr Word kWorkspaceWindow = Word{0x1000'0003} << 32;
inline constexpr Word kFunctionWindow = Word{0x1000'0004} << 32;

// As on the hardware, shared variables start after a part that cooperative groups use as scratch.
inline constexpr std::uint32_t kReservedShared = 1024;
inline constexpr std::uint32_t kMaxShared = 1U << 20;
inline constexpr std::uint32_t kMaxLocal = 512U << 10;

using Handler = void (*)(Context&, const Instruction&, Lanes);

// What an instruction does with a source whose value is undefined. See undefined.hpp.
enum class Propagation : std::uint8_t { compute, select, conjunction, disjunction, shuffle, store, use };

struct Instruction {
  Handler run = nullptr;
  std::vector<Operand> operands;  // In the order of the text, with vectors flattened.
  std::optional<Operand> guard;
  bool guard_negated = false;
  bool diverts = false;  // The handler decides where its lanes go on, by adding paths to the warp.
  Type type;
  Type from;  // The sources' type, where the opcode names two.
  Rounding rounding = Rounding::nearest;
  Space space = Space::generic;
  bool ftz = false;
  bool saturate = false;
  bool relu = false;
  bool releases = false;  // A write that orders the thread's earlier accesses before it.
  bool aligned = false;   // A barrier that all threads must reach in this one place.
  Propagation propagation = Propagation::compute;
  std::uint8_t results = 0;  // How many of the first operands it writes.
  std::uint8_t mode = 0;     // The handler's own.
  std::uint8_t variant = 0;  // Likewise.
  std::uint8_t count = 1;    // Elements of a vector.
  std::uint8_t address_bits = 64;
  std::uint32_t target = 0;  // An index into the code, or into the table that the handler uses.
  std::uint32_t line = 0;
  Word offset = 0;
};

// A parameter's place, from the frame pointer or from the start of the kernel's parameters.
using Slot = Parameter;

struct Call {
  std::vector<Slot> results;
  std::vector<Slot> arguments;
};

using Builtin = void (*)(Context&, const Call&, unsigned lane);

struct Function {
  std::string name;
  Call signature;
  std::vector<Instruction> code;  // Empty until defined; then ends in a return or a trap.
  Builtin builtin = nullptr;
  std::vector<Call> calls;
  std::vector<std::uint32_t> labels;  // The code index of each label that a branch names.
  std::uint32_t registers = kReservedRegisters;
  std::uint32_t frame_bytes = 0;
  std::uint32_t frame_alignment = 16;
  std::vector<std::uint32_t> callees;
  std::vector<std::uint32_t> shared_variables;
  std::uint32_t first_use = 0;  // A line; zero where nothing refers to the function.
  std::string refusal;          // What in the function cannot be run. Its code is then only a trap.
  bool is_kernel = false;
  bool address_taken = false;
  bool calls_indirectly = false;
  bool uses_reserved_shared = false;

  bool accepts(const Call& call) const;
};

struct SharedVariable {
  std::size_t size = 0;
  std::size_t alignment = 1;
  bool dynamic = false;
  std::string name;
};

// Some bytes of an address, within a variable's initial value.
struct Relocation {
  std::size_t offset = 0;
  std::size_t size = 0;
  unsigned shift = 0;
  std::optional<std::size_t> variable;  // Without one, the addend is the whole address.
  Word addend = 0;
};

struct InitialValue {
  std::vector<std::byte> bytes;  // Zeros follow.
  std::vector<Relocation> relocations;
};

struct Kernel {
  std::uint32_t function = 0;
  std::uint32_t line = 0;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> shared_addresses;  // Sorted by variable.
  std::uint32_t shared_begin = kReservedShared;                           // The lowest legal address.
  std::uint32_t dynamic_shared = kReservedShared;
  std::vector<std::uint8_t> shared_gaps;  // By address, whether it lies in the gap after a variable.
};

struct Program {
  int target = 0;
  std::vector<Function> functions;
  std::vector<KernelInfo> kernel_infos;
  std::vector<Kernel> kernels;  // In the order of kernel_infos.
  std::vector<Variable> variables;
  std::vector<InitialValue> initial_values;  // In the order of variables.
  std::vector<SharedVariable> shared_variables;
  std::vector<Word> constants;
  SourceLines source_lines;
};

// Both throw LoadError. link() binds external functions, and lays out each kernel's shared memory.
Program parse(std::string_view source, bool linked);
void link(Program& program);

}  // namespace sim::ptx
