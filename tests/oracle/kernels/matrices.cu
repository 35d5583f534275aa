// The matrix instructions. A sum with one NaN in it tells nothing, so the operands are made here: each warp
// has numbers of one kind, such as close in size, far apart, tiny or huge.
#include "oracle.cuh"

__device__ u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7FEB352D;
  x = (x ^ x >> 15) * 0x846CA68B;
  return x ^ x >> 16;
}

// A number of `bits` bits. It is a factor of a product unless it is an `addend`.
__device__ __noinline__ u32 number(u32 seed, u32 kind, int bits, int mantissa, bool addend) {
  const u32 choice = mix(seed), sign = (choice & 1) << (bits - 1), rare = choice >> 24;
  const int top = (1 << (bits - 1 - mantissa)) - 1, bias = top / 2, draw = choice >> 1 & 0xFFFF;
  u32 fraction = mix(choice) & ((1 << mantissa) - 1);
  int exponent = bias + draw % 4 - 2;
  if (kind == 1) exponent = bias + draw % 20 - 12;
  if (kind == 2) exponent = addend || top == 31 ? draw % 8 - 3 : bias / 2 - draw % 12;
  if (kind == 3) exponent = addend ? top - 1 - draw % 4 : bias + bias / 2 - draw % 3;
  if (kind == 4 && rare < 3) exponent = top, fraction = rare == 0 ? fraction : 0;
  if (kind == 4 && rare > 200) return sign;
  if (kind == 5) exponent = addend ? bias - 14 : bias + draw % 28 - 14;
  if ((kind == 5 || kind == 7) && rare < 200) return sign;
  if (kind == 6 && addend) exponent += draw % 12;
  if (kind == 7) exponent = addend ? draw % 3 : draw % 2 * (bias / 2 + draw % 8);
  if (kind == 8) return addend ? 1U << (bits - 1) : rare < 8 ? sign : (seed & 16) << (bits - 1) >> 4;
  if (kind == 9) exponent = bias, fraction &= 1 | 3 << (mantissa - 2);
  return sign | max(exponent, 0) << mantissa | fraction;
}

enum Element { f16, bf16, tf32, f32, s8, s32 };

struct Fragment {
  u32 r[8];
};

__device__ __noinline__ Fragment make(Element element, u32 thread, u32 operand, int count) {
  Fragment fragment{};
  const u32 kind = thread / 32 % 10;
  for (int i = 0; i < count; ++i) {
    const u32 seed = (thread * 4 + operand) * 16 + 2 * i;
    const int mantissa = element == f16 ? 10 : 7;
    if (element <= bf16) {
      fragment.r[i] = number(seed, kind, 16, mantissa, operand == 2) |
                      number(seed + 1, kind, 16, mantissa, operand == 2) << 16;
    } else if (element <= f32) {
      fragment.r[i] = number(seed, kind, 32, 23, operand == 2);
    } else {
      // Half of the integer addends are near the ends of their range.
      fragment.r[i] = element == s32 && kind % 2 ? 0x7FFF0000 + (mix(seed) >> 15) : mix(seed);
    }
  }
  return fragment;
}

#define ALL(use, f) \
  use(f.r[0]), use(f.r[1]), use(f.r[2]), use(f.r[3]), use(f.r[4]), use(f.r[5]), use(f.r[6]), use(f.r[7])
#define D1 "{%0}"
#define D2 "{%0, %1}"
#define D4 "{%0, %1, %2, %3}"
#define D8 "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define A1 "{%8}"
#define A2 "{%8, %9}"
#define A4 "{%8, %9, %10, %11}"
#define A8 "{%8, %9, %10, %11, %12, %13, %14, %15}"
#define B1 "{%16}"
#define B2 "{%16, %17}"
#define B4 "{%16, %17, %18, %19}"
#define B8 "{%16, %17, %18, %19, %20, %21, %22, %23}"
#define C2 "{%24, %25}"
#define C4 "{%24, %25, %26, %27}"
#define C8 "{%24, %25, %26, %27, %28, %29, %30, %31}"
#define PUT_FRAGMENT(f, count) \
  for (int i = 0; i < count; i += 2) PUT(f.r[i] | u64{f.r[i + 1]} << 32);

// The numbers are those of the registers of D, A, B and C.
#define PRODUCT(op, factor, addend, nd, na, nb, nc)                                                    \
  {                                                                                                    \
    const Fragment a = make(factor, t, 0, na), b = make(factor, t, 1, nb), c = make(addend, t, 2, nc); \
    Fragment d{};                                                                                      \
    asm volatile(op " " D##nd ", " A##na ", " B##nb ", " C##nc ";"                                     \
                 : ALL("+r", d)                                                                        \
                 : ALL("r", a), ALL("r", b), ALL("r", c));                                             \
    PUT_FRAGMENT(d, nd)                                                                                \
  }
#define MMA(shape, types, ...) PRODUCT("mma.sync.aligned." shape ".row.col." types, __VA_ARGS__)
#define WMMA(form, ...) PRODUCT("wmma.mma.sync.aligned." form, __VA_ARGS__)

KERNEL(mma_floats, 16, 128) {
  MMA("m16n8k8", "f32.f16.f16.f32", f16, f32, 4, 2, 1, 4);
  MMA("m16n8k16", "f32.f16.f16.f32", f16, f32, 4, 4, 2, 4);
  MMA("m16n8k8", "f16.f16.f16.f16", f16, f16, 2, 2, 1, 2);
  MMA("m16n8k16", "f16.f16.f16.f16", f16, f16, 2, 4, 2, 2);
  MMA("m16n8k8", "f32.bf16.bf16.f32", bf16, f32, 4, 2, 1, 4);
  MMA("m16n8k16", "f32.bf16.bf16.f32", bf16, f32, 4, 4, 2, 4);
  MMA("m16n8k4", "f32.tf32.tf32.f32", tf32, f32, 4, 2, 1, 4);
  MMA("m16n8k8", "f32.tf32.tf32.f32", tf32, f32, 4, 4, 2, 4);
}

KERNEL(mma_integers, 1, 128) {
  MMA("m8n8k16", "s32.s8.s8.s32", s8, s32, 2, 1, 1, 2);
  MMA("m8n8k16", "satfinite.s32.u8.s8.s32", s8, s32, 2, 1, 1, 2);
  MMA("m16n8k16", "s32.s8.u8.s32", s8, s32, 4, 2, 1, 4);
  MMA("m16n8k16", "satfinite.s32.s8.s8.s32", s8, s32, 4, 2, 1, 4);
  MMA("m16n8k32", "s32.u8.u8.s32", s8, s32, 4, 4, 2, 4);
  MMA("m16n8k32", "satfinite.s32.s8.s8.s32", s8, s32, 4, 4, 2, 4);
}

KERNEL(wmma_halves, 5, 128) {
  WMMA("row.col.m16n16k16.f32.f32", f16, f32, 8, 8, 8, 8);
  WMMA("col.row.m16n16k16.f32.f32", f16, f32, 8, 8, 8, 8);
  WMMA("row.row.m16n16k16.f16.f16", f16, f16, 4, 8, 8, 4);
  WMMA("col.col.m16n16k16.f32.f16", f16, f16, 8, 8, 8, 4);
  WMMA("row.col.m16n16k16.f16.f32", f16, f32, 4, 8, 8, 8);
  WMMA("row.col.m32n8k16.f32.f32", f16, f32, 8, 8, 8, 8);
  WMMA("col.row.m32n8k16.f16.f16", f16, f16, 4, 8, 8, 4);
  WMMA("row.col.m8n32k16.f32.f32", f16, f32, 8, 8, 8, 8);
  WMMA("col.row.m8n32k16.f16.f16", f16, f16, 4, 8, 8, 4);
  WMMA("row.row.m8n32k16.f32.f16", f16, f16, 8, 8, 8, 4);
}

KERNEL(wmma_others, 5, 128) {
  WMMA("row.col.m16n16k16.f32.bf16.bf16.f32", bf16, f32, 8, 4, 4, 8);
  WMMA("col.row.m32n8k16.f32.bf16.bf16.f32", bf16, f32, 8, 8, 2, 8);
  WMMA("row.row.m8n32k16.f32.bf16.bf16.f32", bf16, f32, 8, 2, 8, 8);
  WMMA("row.col.m16n16k8.f32.tf32.tf32.f32", tf32, f32, 8, 4, 4, 8);
  WMMA("col.row.m16n16k8.f32.tf32.tf32.f32", tf32, f32, 8, 4, 4, 8);
  WMMA("row.col.m16n16k16.s32.s8.s8.s32", s8, s32, 8, 2, 2, 8);
  WMMA("col.row.m16n16k16.s32.s8.s8.s32.satfinite", s8, s32, 8, 2, 2, 8);
  WMMA("col.col.m32n8k16.s32.u8.u8.s32", s8, s32, 8, 4, 1, 8);
  WMMA("row.row.m8n32k16.s32.s8.s8.s32", s8, s32, 8, 1, 4, 8);
}

// Fills the memory with elements that hold their own index.
template <class T>
__device__ T* numbered(void* memory, u32 t) {
  T* elements = static_cast<T*>(memory);
  __syncthreads();
  for (u32 i = t; i < 2048; i += blockDim.x) elements[i] = sizeof(T) == 1 ? i + i / 256 * 3 : i;
  __syncthreads();
  return elements;
}

// Generic addresses, with a stride of 48 elements.
#define LOAD(form, count)                                     \
  {                                                           \
    Fragment d{};                                             \
    asm volatile("wmma.load." form " " D##count ", [%8], %9;" \
                 : ALL("+r", d)                               \
                 : "l"(memory), "r"(settings.table[4] - 2)    \
                 : "memory");                                 \
    PUT_FRAGMENT(d, count)                                    \
  }
#define LOADS(matrix, form, count)               \
  LOAD(matrix ".sync.aligned.row." form, count); \
  LOAD(matrix ".sync.aligned.col." form, count)

KERNEL(wmma_loads_of_halves, 1, 32) {
  const u16* memory = numbered<u16>(scratch, t);
  LOADS("a", "m16n16k16.f16", 8);
  LOADS("b", "m16n16k16.f16", 8);
  LOADS("c", "m16n16k16.f16", 4);
  LOADS("a", "m32n8k16.f16", 8);
  LOADS("b", "m32n8k16.f16", 8);
  LOADS("c", "m32n8k16.f16", 4);
  LOADS("a", "m8n32k16.f16", 8);
  LOADS("b", "m8n32k16.f16", 8);
  LOADS("c", "m8n32k16.f16", 4);
}

KERNEL(wmma_loads_of_bfloats_and_bytes, 1, 32) {
  __shared__ __align__(32) u16 tile[2048];
  const void* memory = numbered<u16>(tile, t);
  LOADS("a", "m16n16k16.bf16", 4);
  LOADS("b", "m16n16k16.bf16", 4);
  LOADS("a", "m32n8k16.bf16", 8);
  LOADS("b", "m32n8k16.bf16", 2);
  LOADS("a", "m8n32k16.bf16", 2);
  LOADS("b", "m8n32k16.bf16", 8);
  memory = numbered<u8>(tile, t);
  LOADS("a", "m16n16k16.s8", 2);
  LOADS("b", "m16n16k16.u8", 2);
  LOADS("a", "m32n8k16.u8", 4);
  LOADS("b", "m32n8k16.s8", 1);
  LOADS("a", "m8n32k16.s8", 1);
  LOADS("b", "m8n32k16.s8", 4);
}

KERNEL(wmma_loads_of_words, 1, 32) {
  const u32* memory = numbered<u32>(scratch, t);
  LOADS("a", "m16n16k8.tf32", 4);
  LOADS("b", "m16n16k8.global.tf32", 4);
  LOADS("c", "m16n16k8.f32", 8);
  LOADS("c", "m16n16k16.f32", 8);
  LOADS("c", "m32n8k16.f32", 8);
  LOADS("c", "m8n32k16.f32", 8);
  LOADS("c", "m16n16k16.s32", 8);
  LOADS("c", "m32n8k16.s32", 8);
  LOADS("c", "m8n32k16.s32", 8);
}

// Without a stride, the matrix is dense.
#define STORE(form, count)                                                \
  {                                                                       \
    Fragment d = make(s8, t, 0, count);                                   \
    __syncwarp();                                                         \
    asm volatile("wmma.store.d.sync.aligned." form " [%8], " D##count ";" \
                 :                                                        \
                 : ALL("r", d), "r"(u32(__cvta_generic_to_shared(tile)))  \
                 : "memory");                                             \
    __syncwarp();                                                         \
    for (int i = 0; i < count; ++i) d.r[i] = tile[count * t + i];         \
    PUT_FRAGMENT(d, count)                                                \
  }

KERNEL(wmma_stores, 1, 32) {
  __shared__ __align__(32) u32 tile[256];
  STORE("row.m16n16k16.shared.f32", 8);
  STORE("col.m16n16k16.shared.f16", 4);
  STORE("col.m16n16k8.shared.f32", 8);
  STORE("row.m32n8k16.shared.f16", 4);
  STORE("col.m32n8k16.shared.s32", 8);
  STORE("row.m8n32k16.shared.s32", 8);
  STORE("col.m8n32k16.shared.f32", 8);
  STORE("row.m8n32k16.shared.f16", 4);
}

#define LDMATRIX(form, count, address)                                         \
  {                                                                            \
    Fragment d{};                                                              \
    asm volatile("ldmatrix.sync.aligned.m8n8." form ".b16 " D##count ", [%8];" \
                 : ALL("+r", d)                                                \
                 : address                                                     \
                 : "memory");                                                  \
    PUT_FRAGMENT(d, count)                                                     \
  }
#define STMATRIX(form, count, address)                                         \
  {                                                                            \
    const Fragment d = make(s8, t, count, count);                              \
    __syncthreads();                                                           \
    asm volatile("stmatrix.sync.aligned.m8n8." form ".b16 [%8], " D##count ";" \
                 :                                                             \
                 : ALL("r", d), address                                        \
                 : "memory");                                                  \
    __syncthreads();                                                           \
    PUT(reinterpret_cast<u64*>(tile)[2 * t]);                                  \
    PUT(reinterpret_cast<u64*>(tile)[2 * t + 1]);                              \
  }

KERNEL(matrix_moves, 1, 64) {
  __shared__ __align__(16) u16 tile[2048];
  const u16* row = numbered<u16>(tile, t) + t * 5 % 64 * 8;
  const u32 shared = __cvta_generic_to_shared(row);
  LDMATRIX("x1.shared", 1, "r"(shared));
  LDMATRIX("x2.shared", 2, "r"(shared));
  LDMATRIX("x4", 4, "l"(row));
  LDMATRIX("x1.trans", 1, "l"(row));
  LDMATRIX("x2.trans.shared::cta", 2, "r"(shared));
  LDMATRIX("x4.trans.shared", 4, "r"(shared));
  STMATRIX("x1.shared", 1, "r"(shared));
  STMATRIX("x2.trans", 2, "l"(row));
  STMATRIX("x4.shared", 4, "r"(shared));
  STMATRIX("x4.trans.shared", 4, "r"(shared));
  ASM("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;", r, "r"(mix(t)));
}
