// What an instruction's handler sees: the launch, and the warp and frame that are running.
#pragma once

#include <type_traits>

#include "ptx/warp.hpp"

namespace sim::ptx {

class Monitor;

// Thrown to end the launch. The scheduler adds the line, the block and the thread.
struct Stop : std::runtime_error {
  Stop(Fault::Kind kind, unsigned lane, const std::string& message)
      : std::runtime_error(message), kind(kind), lane(lane) {}
  Fault::Kind kind;
  unsigned lane;
};

[[noreturn]] void stop(Fault::Kind kind, unsigned lane, std::string_view message);

struct Context {
  const Program& program;
  const Kernel& kernel;
  const Launch& launch;
  Machine& machine;
  Dim3 cluster_shape{};
  Monitor* monitor = nullptr;  // With the race checks on.

  Warp* warp = nullptr;
  Frame* frame = nullptr;
  std::uint32_t pc = 0;  // Of the next instruction.

  // A path gives up its turn at a backward branch, once it has polled or has run for long.
  bool polled = false;
  std::uint64_t steps = 0;
  std::uint64_t turn_ends = 0;
  // A digest of what this round's polls saw; zero without any. Two equal rounds mean that the grid is
  // waiting.
  Word observations = 0;

  std::array<std::vector<Region>, 2> regions;         // To read, and to write. The latest comes first.
  alignas(16) std::array<std::byte, 16> workspace{};  // For the barrier of a cooperative launch.
  std::vector<std::unique_ptr<Frame>> frames;
  std::vector<Frame*> free_frames;

  const Instruction& instruction() const { return frame->function->code[pc - 1]; }
  Word* write(Operand operand) const { return frame->row(operand); }
  const Word* read(Operand operand) const { return read(*frame, operand); }
  const Word* read(Frame& owner, Operand operand) const {
    return operand & kConstant ? &program.constants[std::size_t{operand & ~kConstant} * kWarpSize]
                               : owner.row(operand);
  }
  void broadcast(Operand operand, Lanes lanes, Word value) const {
    Word* row = write(operand);
    for (unsigned lane : Each{lanes}) row[lane] = value;
  }
  // Where a diverting instruction leaves lanes that go on with the next one.
  void proceed(Lanes lanes, Path::State state) const { warp->add({frame, pc, lanes, state}); }
  void observe(Word value) {
    polled = true;
    observations = (observations * 0x9E37'79B9'7F4A'7C15 + value * 2) | 1;
  }
};

// The handler for `operands[0] = F(instruction, operands[1], ...)`, with up to four sources.
template <auto F>
void lanewise(Context& context, const Instruction& in, Lanes lanes) {
  Word* result = context.write(in.operands[0]);
  const auto apply = [&](auto... rows) {
    for (unsigned lane : Each{lanes}) result[lane] = F(in, rows[lane]...);
  };
  const auto row = [&](std::size_t index) { return context.read(in.operands[index]); };
  if constexpr (std::is_invocable_v<decltype(F), Instruction, Word>) {
    apply(row(1));
  } else if constexpr (std::is_invocable_v<decltype(F), Instruction, Word, Word>) {
    apply(row(1), row(2));
  } else if constexpr (std::is_invocable_v<decltype(F), Instruction, Word, Word, Word>) {
    apply(row(1), row(2), row(3));
  } else {
    apply(row(1), row(2), row(3), row(4));
  }
}

inline void do_nothing(Context&, const Instruction&, Lanes) {}

}  // namespace sim::ptx
