// Moves matrices between memory and the registers of a warp: ldmatrix, stmatrix, movmatrix, and wmma's loads
// and stores.
#include <cstring>

#include "ptx/fragment.hpp"
#include "ptx/memory.hpp"
#include "ptx/monitor.hpp"

namespace sim::ptx {
namespace {

// An 8 × 8 matrix of 16-bit elements, of which a lane holds two neighbours in one register.
using Tile = std::array<std::array<std::uint16_t, 8>, 8>;

std::uint16_t& element_of(Tile& tile, unsigned lane, unsigned half, bool transposed) {
  const unsigned row = lane / 4;
  const unsigned column = lane % 4 * 2 + half;
  return transposed ? tile[column][row] : tile[row][column];
}

Tile gather(const Word* words, bool transposed) {
  Tile tile{};
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    for (unsigned half : {0, 1}) element_of(tile, lane, half, transposed) = words[lane] >> (16 * half);
  }
  return tile;
}

void scatter(Tile& tile, Word* words, bool transposed) {
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    words[lane] = element_of(tile, lane, 0, transposed) | Word{element_of(tile, lane, 1, transposed)} << 16;
}

// Each lane gives the address of one row.
// The warp accesses a matrix as one, so its lanes meet before and after.
template <Handler Access>
void as_one_warp(Context& context, const Instruction& in, Lanes lanes) {
  if (context.monitor) context.monitor->synchronize_lanes(lanes);
  Access(context, in, lanes);
  if (context.monitor) context.monitor->synchronize_lanes(lanes);
}

// `value` is null for a read.
std::byte* locate_row(Context& context, const Instruction& in, Operand base, const void* value,
                      unsigned lane) {
  const Word address = address_in(in, context.read(base)[lane]);
  if (in.space == Space::generic && space_of(address) != Space::shared)
    stop(Fault::Kind::illegal_address, lane, "the row of a matrix is not in shared memory");
  return locate(context, in.space, address, sizeof(Tile::value_type), value != nullptr, lane, value);
}

// In these three, `variant` is set for a transposition.
void load_tiles(Context& context, const Instruction& in, Lanes lanes) {
  require_whole_warp(lanes);
  std::array<Tile, 4> tiles{};
  for (unsigned lane = 0; lane < 8U * in.count; ++lane) {
    auto& row = tiles[lane / 8][lane % 8];
    std::memcpy(row.data(), locate_row(context, in, in.operands[in.count], nullptr, lane), sizeof row);
  }
  for (unsigned i = 0; i < in.count; ++i) scatter(tiles[i], context.write(in.operands[i]), in.variant);
}

void store_tiles(Context& context, const Instruction& in, Lanes lanes) {
  require_whole_warp(lanes);
  for (unsigned i = 0; i < in.count; ++i) {
    const Tile tile = gather(context.read(in.operands[1 + i]), in.variant);
    for (unsigned row = 0; row < 8; ++row)
      std::memcpy(locate_row(context, in, in.operands[0], &tile[row], 8 * i + row), &tile[row],
                  sizeof tile[row]);
  }
}

void move_tile(Context& context, const Instruction& in, Lanes lanes) {
  require_whole_warp(lanes);
  Tile tile = gather(context.read(in.operands[1]), false);
  scatter(tile, context.write(in.operands[0]), in.variant);
}

void take_tile(Decoder& d) {
  take_whole_warp(d);
  d.choice("m8n8");
  d.type("b16");
  d.in.variant = d.flag("trans");
}

void decode_tile_access(Decoder& d) {
  const bool loads = d.name() == "ldmatrix";
  take_tile(d);
  d.in.run = loads ? as_one_warp<load_tiles> : as_one_warp<store_tiles>;
  d.in.count = 1U << d.choice("x1 x2 x4");
  d.in.space = d.flag("shared shared::cta") ? Space::shared : Space::generic;
  if (loads) d.destination(kB32, d.in.count);
  d.address();
  if (!loads) d.source(kB32, d.in.count);
}

void decode_movmatrix(Decoder& d) {
  take_tile(d);
  d.require(d.in.variant != 0);
  d.in.run = move_tile;
  d.in.type = kB32;
  d.operands(1);
}

// `target` is the matrix's role, and `variant` is set where memory holds the fragment's columns as its rows.
// The last operand is the stride.
template <bool Store>
void access_fragment(Context& context, const Instruction& in, Lanes lanes) {
  require_whole_warp(lanes);
  const Fragment fragment(shape_of(in), static_cast<Role>(in.target), in.type);
  const Operand* registers = &in.operands[Store ? 1 : 0];
  const std::size_t size = in.type.bytes();
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    const Word base = address_in(in, context.read(in.operands[Store ? 0 : in.count])[lane]);
    const Word stride = kB32.trim(context.read(in.operands.back())[lane]);
    for (unsigned element = 0; element < fragment.elements(); ++element) {
      const unsigned index = fragment.index(lane, element);
      const Word row = index / fragment.columns();
      const Word column = index % fragment.columns();
      const Word address = base + size * (in.variant ? column * stride + row : row * stride + column);
      Word value = Store ? fragment.get(context, registers, lane, element) : 0;
      std::byte* place = locate(context, in.space, address, size, Store, lane, &value);
      if constexpr (Store) {
        std::memcpy(place, &value, size);
      } else {
        std::memcpy(&value, place, size);
        fragment.set(context, registers, lane, element, value);
      }
    }
    for (unsigned i = fragment.registers(); i < in.count; ++i)
      context.write(registers[i])[lane] = context.read(registers[i - fragment.registers()])[lane];
  }
}

constexpr Rule kRules[] = {{"ldmatrix stmatrix", decode_tile_access}, {"movmatrix", decode_movmatrix}};

}  // namespace

void decode_fragment_access(Decoder& d) {
  Instruction& in = d.in;
  const bool stores = d.choice("load store") != 0;
  const Role role = stores && d.flag("d") ? Role::accumulator : static_cast<Role>(d.choice("a b c"));
  d.require(!stores || role == Role::accumulator);
  take_whole_warp(d);
  in.type = d.type(role == Role::accumulator ? "f16 f32 s32" : "f16 bf16 tf32 s8 u8");
  const bool short_rows = in.type.kind == Type::tf32 || (in.type == kF32 && d.has("m16n16k8"));
  const Fragment fragment(take_shape(d, short_rows ? "m16n16k8" : "m16n16k16 m32n8k16 m8n32k16"), role,
                          in.type);
  in.run = stores ? as_one_warp<access_fragment<true>> : as_one_warp<access_fragment<false>>;
  in.target = static_cast<std::uint32_t>(role);
  in.variant = (d.choice("row col") != 0) != (role == Role::b);
  in.count = wmma_registers(fragment, role, in.type);
  in.space = d.space();
  d.require(in.space == Space::generic || in.space == Space::global || in.space == Space::shared);
  if (!stores) d.destination(kB32, in.count);
  d.address();
  if (stores) d.source(kB32, in.count);
  if (d.remaining() != 0) return d.source(kB32);
  d.constant(in.variant ? fragment.rows() : fragment.columns());
}

Rules matrix_access_rules() { return kRules; }

}  // namespace sim::ptx
