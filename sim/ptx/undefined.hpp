// Follows the values that threads read from shared memory that was never written. Correct code, such as CUB's
// merge sort, reads them and throws them away. So a read is reported only once its value decides a branch or
// an address, or reaches global memory or an atomic.
#pragma once

#include "ptx/context.hpp"
#include "ptx/shadow.hpp"

namespace sim::ptx {

Propagation propagation_of(std::string_view opcode);

class UndefinedValues {
 public:
  UndefinedValues(Context& context, Work& work) : context_(context), work_(work) {}

  // Comes before each instruction of a frame that has held such a value. `lanes` are without the guard.
  void follow(const Instruction& in, Lanes lanes, Lanes enabled);
  // Each is for one lane of the running load or store. `block` is null outside shared memory.
  void load(BlockChecks& block, Word address, unsigned lane, const std::optional<Record>& unwritten);
  void store(BlockChecks* block, Word address, unsigned lane);

 private:
  Origin origin(Operand operand, unsigned lane) const;
  Origin result_origin(const Instruction& in, unsigned lane) const;
  void require_defined(Origin origin, unsigned lane);

  struct Read {
    Record record;
    Word address;
  };

  Context& context_;
  Work& work_;
  std::vector<Read> reads_;  // An origin is one more than an index here.
};

}  // namespace sim::ptx
