// Branches, calls, the stack, and the ways in which a thread ends.
#include <cstring>

#include "ptx/decoder.hpp"
#include "ptx/memory.hpp"
#include "ptx/monitor.hpp"
#include "ptx/scheduler.hpp"

namespace sim::ptx {
namespace {

constexpr std::uint32_t kMaxCallDepth = 4096;

// Splits lanes by the value of an operand. `action` gets each value with its lanes.
template <class Action>
void by_value(const Word* row, Word mask, Lanes lanes, Action action) {
  while (lanes != 0) {
    const Word value = row[*Each{lanes}] & mask;
    Lanes same = 0;
    for (unsigned lane : Each{lanes}) same |= (row[lane] & mask) == value ? lane_bit(lane) : 0;
    action(value, same);
    lanes &= ~same;
  }
}

void jump(Context& context, std::uint32_t label, Lanes lanes) {
  const std::uint32_t pc = context.frame->function->labels[label];
  const bool yields = pc < context.pc && (context.polled || context.steps > context.turn_ends);
  context.warp->add({context.frame, pc, lanes, yields ? Path::yielded : Path::ready});
  if (yields) context.polled = false;
}

void branch(Context& context, const Instruction& in, Lanes lanes) { jump(context, in.target, lanes); }

void branch_indexed(Context& context, const Instruction& in, Lanes lanes) {
  by_value(context.read(in.operands[0]), UINT32_MAX, lanes, [&](Word index, Lanes same) {
    if (index >= in.offset) stop(Fault::Kind::illegal_instruction, *Each{same}, "branch index out of range");
    jump(context, in.target + index, same);
  });
}

void set_stack_top(Context& context, Frame& frame, unsigned lane, Word top) {
  if (top > kMaxLocal) stop(Fault::Kind::illegal_address, lane, "stack overflow");
  frame.row(kStackPointer)[lane] = top;
  std::vector<std::byte>& stack = context.warp->stacks[lane];
  if (stack.size() < top) stack.resize(top);
}

void copy_slots(Warp& warp, Lanes lanes, Frame& from, const std::vector<Slot>& sources, Frame& to,
                const std::vector<Slot>& targets) {
  for (unsigned lane : Each{lanes}) {
    std::byte* stack = warp.stacks[lane].data();
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (sources[i].size == 0) continue;
      std::memmove(stack + to.row(kFramePointer)[lane] + targets[i].offset,
                   stack + from.row(kFramePointer)[lane] + sources[i].offset, sources[i].size);
    }
  }
}

void call(Context& context, const Instruction& in, Lanes lanes) {
  Frame& caller = *context.frame;
  const Call& site = caller.function->calls[in.target];
  by_value(context.read(in.operands[0]), UINT64_MAX, lanes, [&](Word address, Lanes same) {
    const std::vector<Function>& functions = context.program.functions;
    const Function* callee =
        address - kFunctionWindow < functions.size() ? &functions[address - kFunctionWindow] : nullptr;
    if (!callee || callee->is_kernel || (callee->code.empty() && !callee->builtin)) {
      stop(Fault::Kind::illegal_instruction, *Each{same}, "call through a pointer to no device function");
    }
    if (!callee->accepts(site)) {
      stop(Fault::Kind::illegal_instruction, *Each{same},
           "call of '" + callee->name + "' with the wrong parameters");
    }
    if (callee->builtin) {
      for (unsigned lane : Each{same}) callee->builtin(context, site, lane);
      return context.proceed(same, Path::ready);
    }
    Frame& frame = push_frame(context, *callee, &caller, same);
    frame.call = &site;
    frame.return_pc = context.pc;
    copy_slots(*context.warp, same, caller, site.arguments, frame, callee->signature.arguments);
  });
}

void leave(Context& context, Frame& frame, Lanes lanes) {
  frame.lanes &= ~lanes;
  if (frame.lanes == 0) context.free_frames.push_back(&frame);
}

void exit_thread(Context& context, const Instruction&, Lanes lanes) {
  for (Frame* frame = context.frame; frame; frame = frame->caller) leave(context, *frame, lanes);
  Warp& warp = *context.warp;
  Cluster& cluster = *warp.block->cluster;
  if (context.monitor && cluster.blocks.size() > 1) context.monitor->arrive_in_cluster(lanes);
  cluster.live_threads -= std::popcount(lanes);
  cluster.arrived_threads -= std::popcount(lanes & warp.cluster_arrived);
  warp.live &= ~lanes;
  if (warp.live == 0) --warp.block->live_warps;
  settle_collectives(context);
  settle_barriers(context);
}

void return_from(Context& context, const Instruction& in, Lanes lanes) {
  Frame& frame = *context.frame;
  if (!frame.caller) return exit_thread(context, in, lanes);
  copy_slots(*context.warp, lanes, frame, frame.function->signature.results, *frame.caller,
             frame.call->results);
  context.warp->add({frame.caller, frame.return_pc, lanes});
  leave(context, frame, lanes);
}

void trap(Context&, const Instruction&, Lanes lanes) { stop(Fault::Kind::trap, *Each{lanes}, "trap"); }

// Any sleep from none to twice the request is allowed. Counting as a poll lets the scheduler sleep in a loop.
void nanosleep(Context& context, const Instruction&, Lanes) { context.observe(0); }

void allocate(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word size = std::min<Word>(in.type.trim(context.read(in.operands[1])[lane]), kMaxLocal + 1);
    const Word address = align_up(context.read(kStackPointer)[lane], in.offset);
    set_stack_top(context, *context.frame, lane, address + size);
    context.write(in.operands[0])[lane] = address;
  }
}

void save_stack(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) context.write(in.operands[0])[lane] = context.read(kStackPointer)[lane];
}

void restore_stack(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word top = in.type.trim(context.read(in.operands[0])[lane]);
    if (top < context.read(kFramePointer)[lane] + context.frame->function->frame_bytes) {
      stop(Fault::Kind::illegal_address, lane, "stack pointer restored to below its frame");
    }
    set_stack_top(context, *context.frame, lane, top);
  }
}

void divert(Decoder& d, Handler handler) {
  d.flag("uni");
  d.in.run = handler;
  d.in.diverts = true;
}

void decode_bra(Decoder& d) {
  divert(d, branch);
  const Term& label = d.take(Argument::plain).terms[0];
  if (label.name.empty() || label.negated || label.literal.bits != 0) d.fail("needs a label");
  d.in.target = d.scopes().use_label(label.name, d.in.line);
}

void decode_brx(Decoder& d) {
  divert(d, branch_indexed);
  d.choice("idx");
  d.source(kB32);
  const Symbol list = d.lookup(d.take(Argument::plain).terms[0]);
  if (list.kind != Symbol::labels) d.fail("needs a list of branch targets");
  d.in.target = list.index;
  d.in.offset = list.size;
}

std::vector<Slot> take_slots(Decoder& d) {
  std::vector<Slot> slots;
  if (d.remaining() == 0 || d.peek().shape != Argument::list) return slots;
  for (const Term& term : d.take(Argument::list).terms) {
    const Symbol symbol = term.name.empty() ? Symbol{} : d.lookup(term);
    if (symbol.kind != Symbol::local)
      unsupported(d.in.line, {"unsupported 'call' with an operand that is no .param"});
    slots.push_back({symbol.index, symbol.size});
  }
  return slots;
}

void decode_call(Decoder& d) {
  divert(d, call);
  Function& caller = d.scopes().function();
  Call site{take_slots(d)};
  if (d.peek().shape != Argument::plain) d.fail("needs a function");
  const Symbol target = d.lookup(d.peek().terms[0]);
  if (target.kind == Symbol::function) {
    d.take(Argument::plain);
    site.arguments = take_slots(d);
    const Function& callee = d.scopes().program().functions[target.index];
    if (callee.is_kernel || !callee.accepts(site)) d.fail("doesn't match the declaration of ", callee.name);
    d.constant(kFunctionWindow + target.index);
    caller.callees.push_back(target.index);
  } else {
    d.source(kB64);
    site.arguments = take_slots(d);
    d.lookup(d.take(Argument::plain).terms[0]);
    caller.calls_indirectly = true;
  }
  d.in.target = caller.calls.size();
  caller.calls.push_back(std::move(site));
}

void decode_alloca(Decoder& d) {
  d.in.type = d.type("u32 u64");
  d.in.run = allocate;
  d.operands(1);
  d.in.offset = d.remaining() != 0 ? d.take(Argument::plain).terms[0].literal.bits : 8;
  if (!std::has_single_bit(d.in.offset) || d.in.offset > kMaxLocal) d.fail("has a bad alignment");
}

constexpr Rule kRules[] = {
    {"bra", decode_bra},
    {"brx", decode_brx},
    {"call", decode_call},
    {"ret", [](Decoder& d) { divert(d, return_from); }},
    {"exit", [](Decoder& d) { divert(d, exit_thread); }},
    {"trap brkpt", [](Decoder& d) { d.in.run = trap; }},
    {"alloca", decode_alloca},
    {"stacksave",
     [](Decoder& d) {
       d.in.run = save_stack;
       d.destination(d.type("u32 u64"));
     }},
    {"stackrestore",
     [](Decoder& d) {
       d.in.run = restore_stack;
       d.source(d.in.type = d.type("u32 u64"));
     }},
    {"nanosleep",
     [](Decoder& d) {
       d.in.run = nanosleep;
       d.source(d.type("u32"));
     }},
    // Only a profiler sees these.
    {"pmevent",
     [](Decoder& d) {
       d.flag("mask");
       d.in.run = do_nothing;
       d.source(kB32);
     }},
    // The driver starts a grid only when those before it have ended, which is all that this can ask for.
    {"griddepcontrol",
     [](Decoder& d) {
       d.choice("launch_dependents wait");
       d.in.run = do_nothing;
     }},
};

}  // namespace

Frame& push_frame(Context& context, const Function& function, Frame* caller, Lanes lanes) {
  if (caller && caller->depth == kMaxCallDepth)
    stop(Fault::Kind::illegal_address, *Each{lanes}, "stack overflow");
  if (context.free_frames.empty()) {
    context.free_frames.push_back(context.frames.emplace_back(std::make_unique<Frame>()).get());
  }
  Frame& frame = *context.free_frames.back();
  context.free_frames.pop_back();
  frame.function = &function;
  frame.caller = caller;
  frame.depth = caller ? caller->depth + 1 : 0;
  frame.lanes = lanes;
  frame.origins.clear();
  frame.registers.resize(std::max(frame.registers.size(), std::size_t{function.registers} * kWarpSize));
  for (unsigned lane : Each{lanes}) {
    const Word base = caller ? align_up(caller->row(kStackPointer)[lane], function.frame_alignment) : 0;
    frame.row(kFramePointer)[lane] = base;
    set_stack_top(context, frame, lane, base + function.frame_bytes);
  }
  context.warp->add({&frame, 0, lanes});
  return frame;
}

Rules control_rules() { return kRules; }

}  // namespace sim::ptx
