#include "ptx/undefined.hpp"

#include "ptx/decoder.hpp"
#include "ptx/memory.hpp"
#include "ptx/monitor.hpp"

namespace sim::ptx {

Propagation propagation_of(std::string_view opcode) {
  if (const auto position = position_in("selp and or shfl st", opcode))
    return std::array{Propagation::select, Propagation::conjunction, Propagation::disjunction,
                      Propagation::shuffle, Propagation::store}[*position];
  return position_in("ld ldu atom red cp brx", opcode) ? Propagation::use : Propagation::compute;
}

Origin UndefinedValues::origin(Operand operand, unsigned lane) const {
  return context_.frame->origin(operand, lane);
}

void UndefinedValues::require_defined(Origin origin, unsigned lane) {
  if (origin == 0) return;
  const Read& read = reads_[origin - 1];
  work_.report({read.address}, read.record, name_shared(context_, read.address));
  stop(Fault::Kind::cancelled, lane, "reported");
}

Origin UndefinedValues::result_origin(const Instruction& in, unsigned lane) const {
  const auto value = [&](std::size_t index) { return in.type.trim(context_.read(in.operands[index])[lane]); };
  if (in.propagation == Propagation::select && origin(in.operands[3], lane) == 0)
    return origin(in.operands[value(3) & 1 ? 1 : 2], lane);
  if (in.propagation == Propagation::conjunction || in.propagation == Propagation::disjunction) {
    const Word decisive = in.propagation == Propagation::conjunction ? 0 : low_bits(in.type.bits);
    for (const std::size_t index : {1, 2}) {
      if (origin(in.operands[index], lane) == 0 && value(index) == decisive) return 0;
    }
  }
  for (std::size_t index = in.results; index < in.operands.size(); ++index) {
    if (const Origin found = origin(in.operands[index], lane)) return found;
  }
  return 0;
}

void UndefinedValues::follow(const Instruction& in, Lanes lanes, Lanes enabled) {
  for (unsigned lane : Each{in.guard ? lanes : 0}) require_defined(origin(*in.guard, lane), lane);
  if (in.propagation == Propagation::shuffle) return;
  for (unsigned lane : Each{enabled}) {
    const Origin result =
        in.propagation == Propagation::store ? origin(in.operands[0], lane) : result_origin(in, lane);
    if (in.propagation == Propagation::store || in.propagation == Propagation::use)
      require_defined(result, lane);
    // What the lanes of a warp compute together counts as defined.
    for (std::size_t index = 0; index < in.results; ++index)
      context_.frame->set_origin(in.operands[index], lane, in.diverts ? 0 : result);
  }
}

void UndefinedValues::load(BlockChecks& block, Word address, unsigned lane,
                           const std::optional<Record>& unwritten) {
  const Instruction& in = context_.instruction();
  if (unwritten) reads_.push_back({*unwritten, address});
  for (std::size_t index = 0; index < in.count; ++index) {
    Origin found = unwritten ? reads_.size() : 0;
    if (const auto stored = block.undefined.find(address + index * in.type.bytes());
        stored != block.undefined.end())
      found = stored->second;
    context_.frame->set_origin(in.operands[index], lane, found);
  }
}

void UndefinedValues::store(BlockChecks* block, Word address, unsigned lane) {
  const Instruction& in = context_.instruction();
  for (std::size_t index = 0; index < in.count; ++index) {
    const Origin found = origin(in.operands[1 + index], lane);
    if (!block) {
      require_defined(found, lane);
    } else if (found != 0) {
      block->undefined[address + index * in.type.bytes()] = found;
    }
  }
}

}  // namespace sim::ptx
