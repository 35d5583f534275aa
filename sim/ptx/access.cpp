// Moves, loads, stores, and conversions between state spaces.
#include "ptx/access.hpp"

#include <cstring>

#include "ptx/monitor.hpp"

namespace sim::ptx {
namespace {

constexpr std::string_view kMemoryTypes = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";

// Spelled out, since a copy of a constant size is a single move.
void copy_scalar(void* to, const void* from, std::size_t size) {
  switch (size) {
    case 1: std::memcpy(to, from, 1); break;
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    default: std::memcpy(to, from, 8); break;
  }
}

// `Strong` accesses are those that other threads may race with: volatile, ordered, or past the cache.
template <bool Strong>
void load(Context& context, const Instruction& in, Lanes lanes) {
  const std::size_t size = in.type.bytes();
  const Word* base = context.read(in.operands[in.count]);
  std::optional<Word>
      settled;  // The address of the last lane's read, if the monitor lets it stand for others.
  for (unsigned lane : Each{lanes}) {
    const Word address = address_in(in, base[lane]);
    const std::byte* place = translate(context, in.space, address, size * in.count, false, lane);
    if (context.monitor) [[unlikely]] {
      // Where neighbouring lanes read one place, whatever races with any of them races with the first or
      // last.
      const bool is_inner = settled == address && (lanes >> lane & 2) != 0 && base[lane + 1] == base[lane];
      if (!is_inner)
        settled = context.monitor->load(in, Strong, address, lane) ? std::optional(address) : std::nullopt;
    }
    const WideLock lock(Strong && size * in.count == 16);
    for (std::size_t i = 0; i < in.count; ++i, place += size) {
      Word value = 0;
      if constexpr (Strong) {
        value = atomic_load(place, size);
        context.observe(address + value);
      } else {
        copy_scalar(&value, place, size);
      }
      context.write(in.operands[i])[lane] = in.type.extend(value);
    }
  }
}

template <bool Strong>
void store(Context& context, const Instruction& in, Lanes lanes) {
  const std::size_t size = in.type.bytes();
  const Word* base = context.read(in.operands[0]);
  if (context.monitor && in.space != Space::local) context.monitor->begin_store(in, lanes);
  for (unsigned lane : Each{lanes}) {
    const Word address = address_in(in, base[lane]);
    std::byte* place = translate(context, in.space, address, size * in.count, true, lane);
    if (context.monitor) [[unlikely]]
      context.monitor->store(in, Strong, address, lane, place);
    const WideLock lock(Strong && size * in.count == 16);
    for (std::size_t i = 0; i < in.count; ++i, place += size) {
      const Word value = context.read(in.operands[1 + i])[lane];
      if constexpr (Strong) {
        atomic_store(place, size, value);
      } else {
        copy_scalar(place, &value, size);
      }
    }
  }
}

void decode_access(Decoder& d) {
  const bool loads = d.name() != "st";
  const bool ordered = take_ordering(d);
  const bool strong = d.flag("volatile") || ordered || (loads && d.has("cg cv"));
  const bool hinted = take_cache_hints(d);
  d.flag("weak mmio");
  d.flag(loads ? "ca cg cs lu cv" : "wb cg cs wt");
  if (loads) d.flag("nc");
  d.in.space = d.space();
  d.require(loads || d.in.space != Space::constant);
  const unsigned count = take_vector(d);
  const Type type = d.type(kMemoryTypes);
  d.require(count * type.bytes() <= 32);
  if (loads) d.destination(type, count);
  d.address();
  if (!loads) d.source(type, count);
  if (hinted) d.source(kB64);
  d.in.type = type.bits == 128 ? kB64 : type;
  d.in.count = type.bits == 128 ? 2 * count : count;
  const bool racing = strong && d.in.space != Space::local && d.in.space != Space::parameter;
  d.in.run = loads ? (racing ? load<true> : load<false>) : (racing ? store<true> : store<false>);
}

// For a vector on either side, `from` is the type of its elements.
Word identity(const Instruction&, Word a) { return a; }
Word pack2(const Instruction& in, Word a, Word b) { return in.from.trim(a) | b << in.from.bits; }
Word pack4(const Instruction& in, Word a, Word b, Word c, Word d) {
  return pack2(in, a, pack2(in, b, pack2(in, c, d)));
}

void unpack(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word value = context.read(in.operands[in.count])[lane];
    for (unsigned i = 0; i < in.count; ++i) context.write(in.operands[i])[lane] = value >> (i * in.from.bits);
  }
}

// Regroups 128 bits. The first `count` operands are the destinations.
void move_wide(Context& context, const Instruction& in, Lanes lanes) {
  const std::size_t target_bytes = 16 / in.count;
  const std::size_t source_bytes = 16 / (in.operands.size() - in.count);
  for (unsigned lane : Each{lanes}) {
    std::byte bits[16];
    for (std::size_t i = in.count; i < in.operands.size(); ++i) {
      copy_scalar(bits + (i - in.count) * source_bytes, &context.read(in.operands[i])[lane], source_bytes);
    }
    for (std::size_t i = 0; i < in.count; ++i) {
      copy_scalar(&context.write(in.operands[i])[lane], bits + i * target_bytes, target_bytes);
    }
  }
}

void decode_mov(Decoder& d) {
  const Type type = d.in.type = d.type("pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64");
  const std::size_t targets = d.peek(0).terms.size();
  const std::size_t sources = d.peek(1).terms.size();
  const std::size_t parts = targets * sources;
  if (parts != 1 && ((parts != 2 && parts != 4) || targets == sources || type.kind != Type::untyped ||
                     type.bits / parts < 8)) {
    d.fail("can't split its type into such a vector");
  }
  d.in.from = {Type::untyped, static_cast<std::uint8_t>(type.bits / parts)};
  d.destination(targets == 1 ? type : d.in.from, targets);
  d.in.count = d.in.operands.size();
  d.source(sources == 1 ? type : d.in.from, sources);
  if (type.bits == 128) {
    d.in.run = move_wide;
  } else if (targets != 1) {
    d.in.run = unpack;
  } else {
    d.in.run = sources == 1 ? lanewise<identity> : sources == 2 ? lanewise<pack2> : lanewise<pack4>;
  }
}

Word to_generic(const Instruction& in, Word a) {
  return window_of(in.space) != 0 ? window_of(in.space) + (a & kWindowMask) : a;
}
Word from_generic(const Instruction& in, Word a) { return a - window_of(in.space); }

void decode_cvta(Decoder& d) {
  d.in.run = d.flag("to") ? lanewise<from_generic> : lanewise<to_generic>;
  d.in.space = d.space();
  d.require(d.in.space != Space::generic);
  d.in.type = d.type("u64");
  d.operands(1);
}

Space precise_space(const Context& context, Word address) {
  for (std::size_t i = 0; i < context.program.variables.size(); ++i) {
    const Variable& variable = context.program.variables[i];
    if (variable.constant && address - context.launch.variables[i] < variable.size) return Space::constant;
  }
  return space_of(address);
}

// `mode` is set where the shared memory of other blocks counts too.
void is_in_space(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word address = context.read(in.operands[1])[lane];
    const Space space = precise_space(context, address);
    const bool foreign = space == Space::shared && (address & kWindowMask) >> kRankShift != 0 && !in.mode;
    // The parameters' window lies within the global one.
    const bool nested = space == Space::parameter && in.space == Space::global;
    context.write(in.operands[0])[lane] = (space == in.space && !foreign) || nested;
  }
}

void decode_isspacep(Decoder& d) {
  d.in.run = is_in_space;
  d.in.mode = d.has("shared::cluster");
  d.in.space = d.space();
  d.require(d.in.space != Space::generic);
  d.destination(kPred);
  d.source(kB64);
}

void map_to_rank(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word rank = std::min<Word>(kB32.trim(context.read(in.operands[2])[lane]), 0xFE);
    const Word prefix = rank == context.warp->block->rank ? 0 : rank + 1;
    const Word address = context.read(in.operands[1])[lane];
    context.write(in.operands[0])[lane] = (address & ~(Word{0xFF} << kRankShift)) | prefix << kRankShift;
  }
}

void rank_of(Context& context, const Instruction& in, Lanes lanes) {
  for (unsigned lane : Each{lanes}) {
    const Word prefix = kB32.trim(context.read(in.operands[1])[lane]) >> kRankShift;
    context.write(in.operands[0])[lane] = prefix == 0 ? context.warp->block->rank : prefix - 1;
  }
}

void decode_rank(Decoder& d) {
  const bool maps = d.name() == "mapa";
  d.in.run = maps ? map_to_rank : rank_of;
  d.flag("shared::cluster");
  const Type type = d.type("u32 u64");
  d.destination(maps ? type : kB32);
  d.source(type);
  if (maps) d.source(kB32);
}

// There are no caches, so these have no effect to model.
void decode_cache_control(Decoder& d) {
  d.in.run = do_nothing;
  d.in.space = d.space();
  d.choice("L1 L2 L2::evict_last L2::evict_normal");
  d.address();
  if (d.name() == "applypriority" || d.name() == "discard") d.source(kB32);
}

void decode_createpolicy(Decoder& d) {
  d.choice("fractional");
  d.choice("L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged");
  d.flag("L2::evict_first L2::evict_unchanged");
  d.in.run = lanewise<identity>;
  d.destination(d.type("b64"));
  d.constant(0);
  if (d.remaining() != 0) d.source(kF32);
}

constexpr Rule kRules[] = {
    {"mov", decode_mov},
    {"ld ldu st", decode_access},
    {"cvta", decode_cvta},
    {"isspacep", decode_isspacep},
    {"mapa getctarank", decode_rank},
    {"prefetch prefetchu applypriority discard", decode_cache_control},
    {"createpolicy", decode_createpolicy},
};

}  // namespace

bool take_ordering(Decoder& d) {
  d.flag("cta cluster gpu sys");
  d.in.releases = d.has("release acq_rel");
  return d.flag("relaxed acquire release acq_rel");
}

bool take_cache_hints(Decoder& d) {
  d.flag("L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate");
  d.flag("L2::evict_normal L2::evict_first L2::evict_last");
  d.flag("L2::64B L2::128B L2::256B");
  return d.flag("L2::cache_hint");
}

unsigned take_vector(Decoder& d) {
  const auto length = d.option("v2 v4 v8");
  return length ? 2U << *length : 1;
}

Rules access_rules() { return kRules; }

}  // namespace sim::ptx
