// How the threads of a warp share a matrix. PTX defines that for mma, and for wmma it is as on an H100.
#pragma once

#include "ptx/context.hpp"
#include "ptx/decoder.hpp"

namespace sim::ptx {

// The product of an m × k matrix and a k × n matrix.
struct Shape {
  unsigned m;
  unsigned n;
  unsigned k;
};

enum class Role : std::uint8_t { a, b, accumulator };

// The part of a matrix that each thread holds. B counts as transposed, so a row of either factor has k
// elements. The matrix is cut into tiles of eight rows, and four neighbouring lanes share each row of a tile.
class Fragment {
 public:
  static constexpr unsigned kMostElements = 512;

  Fragment(Shape shape, Role role, Type type);

  unsigned rows() const { return rows_; }
  unsigned columns() const { return columns_; }
  // The number of elements that one thread holds.
  unsigned elements() const { return rows_ * columns_ / kWarpSize; }
  unsigned registers() const { return elements() * bits_ / 32; }
  // Where a thread's element lies in the matrix, counted row by row.
  unsigned index(unsigned lane, unsigned element) const;

  // Each takes the operands that name the fragment's registers.
  Word get(const Context& context, const Operand* operands, unsigned lane, unsigned element) const;
  void set(Context& context, const Operand* operands, unsigned lane, unsigned element, Word value) const;

 private:
  unsigned rows_;
  unsigned columns_;
  unsigned bits_;
  unsigned run_;     // Neighbouring elements that one thread holds.
  unsigned stack_;   // Tiles that lie below one another before the next lies beside them.
  bool transposed_;  // The tiles are those of the transposed matrix.
};

// Takes the modifier that names the shape, which must be one of `shapes`, and stores it in the instruction.
Shape take_shape(Decoder& d, std::string_view shapes);
Shape shape_of(const Instruction& in);

// A wmma factor of halves always has eight registers. Those past its elements repeat the first ones.
unsigned wmma_registers(const Fragment& fragment, Role role, Type type);

// Takes .sync.aligned, and makes the lanes of the warp meet before the instruction.
void take_whole_warp(Decoder& d);
void require_whole_warp(Lanes lanes);

// wmma.load and wmma.store
void decode_fragment_access(Decoder& d);

}  // namespace sim::ptx
