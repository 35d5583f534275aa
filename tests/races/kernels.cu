// Kernels with one planted bug each, and correct ones that come close to them. Each gets 16,384 zeroed ints
// in `x`, and as many that nothing has written in `fresh`. A report must name the lines that end in
// "reported".
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_run_length_decode.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_shuffle.cuh>
#include <cub/block/block_store.cuh>

#define CORRECT(name, grid, block) extern "C" __global__ void name(int* x, int* fresh)
#define PLANTED(name, grid, block, report) CORRECT(name, grid, block)
#define t (static_cast<int>(threadIdx.x))
#define b (static_cast<int>(blockIdx.x))

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Gives up after ten seconds.
__device__ void await(const volatile int* flag) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (*flag == 0 && now - start < 10'000'000'000);
}

#define COPY_ASYNC(to, from) \
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory")
#define PTX(text) asm volatile(text::: "memory")

PLANTED(read_before_barrier, 1, 64, "race within a launch") {
  __shared__ int s[64];
  s[t] = 0;
  __syncthreads();
  s[t] = t;          // reported
  x[t] = s[t % 32];  // reported
}

PLANTED(write_before_barrier, 1, 64, "race within a launch") {
  __shared__ int s[64];
  s[t] = 1;
  __syncthreads();
  x[t] = s[63 - t];      // reported
  s[t] = x[64 + t] + 1;  // reported
  __syncthreads();
  x[128 + t] = s[t ^ 1];
}

PLANTED(write_after_broadcast, 1, 128, "race within a launch") {
  __shared__ int s;
  if (t == 0) s = 1;
  __syncthreads();
  x[t] = s;  // reported
  __syncwarp();
  if (t == 127) s = 2;  // reported
  __syncthreads();
  x[128 + t] = s;
}

PLANTED(broadcast_of_one_lanes_write, 1, 32, "race within a launch") {
  __shared__ int s[2];
  if (t == 0) s[0] = 1;  // reported
  PTX("");
  x[t] = s[t / 31];  // reported
}

PLANTED(inner_lane_writes_after_broadcast, 1, 32, "race within a launch") {
  x[32 + t] = x[0];  // reported
  PTX("");
  if (t == 9) x[0] = 1;  // reported
}

PLANTED(no_warp_barrier, 1, 32, "race within a launch") {
  __shared__ int s[32];
  s[t] = t;         // reported
  x[t] = s[t ^ 1];  // reported
}

PLANTED(too_narrow_warp_barrier, 1, 32, "race within a launch") {
  __shared__ int s[32];
  s[t] = t;  // reported
  __syncwarp(t < 16 ? 0xFFFF : 0xFFFF0000);
  x[t] = s[t ^ 16];  // reported
}

PLANTED(atomics_read_too_soon, 1, 64, "race within a launch") {
  __shared__ int sum;
  if (t == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, t);
  if (t == 63) x[0] = sum;  // reported
}

PLANTED(no_wait_for_copy, 1, 32, "an asynchronous copy") {
  __shared__ int s[32];
  COPY_ASYNC(&s[t], &x[t]);  // reported
  PTX("cp.async.commit_group;");
  __syncthreads();
  x[32 + t] = s[t];  // reported
}

PLANTED(wait_for_too_few_copies, 1, 32, "an asynchronous copy") {
  __shared__ int s[64];
  COPY_ASYNC(&s[t], &x[t]);
  PTX("cp.async.commit_group;");
  COPY_ASYNC(&s[32 + t], &x[t]);  // reported
  PTX("cp.async.commit_group;");
  PTX("cp.async.wait_group 1;");
  x[32 + t] = s[t];
  x[64 + t] = s[32 + t];  // reported
}

PLANTED(plain_sum_across_blocks, 4, 1, "race within a launch") {
  *x += 1;  // reported
}

PLANTED(different_values, 2, 1, "race within a launch") {
  *x = b;  // reported
}

PLANTED(flag_without_fence, 2, 1, "race within a launch") {
  if (b == 0) {
    x[16] = 7;  // reported
    atomicExch(x, 1);
  } else {
    await(x);
    PTX("");
    x[32] = x[16];  // reported
  }
}

PLANTED(count_reset_by_a_fixed_block, 5, 1, "race within a launch") {
  atomicAdd(x, 1);  // reported
  PTX("");
  if (b == 4) *x = 0;  // reported
}

PLANTED(barrier_in_one_branch, 1, 64, "divergent barrier") {
  if (t < 16) __syncthreads();  // reported
  x[t] = t;                     // reported
}

PLANTED(barrier_skipped_by_a_warp, 1, 64, "divergent barrier") {
  if (t < 32) __syncthreads();  // reported
  x[t] = t;
  __syncthreads();  // reported
  x[64 + t] = t;
}

PLANTED(unwritten_global, 1, 32, "read of unwritten memory") {
  if (t < 31) fresh[t] = t;
  __syncthreads();
  x[t] = fresh[31 - t];  // reported
}

PLANTED(unwritten_counter, 1, 32, "read of unwritten memory") {
  atomicAdd(fresh, 1);  // reported
}

PLANTED(unwritten_shared, 1, 32, "read of unwritten memory") {
  __shared__ int s[64];
  s[t] = t;
  __syncthreads();
  x[t] = s[t + 1];  // reported
}

PLANTED(unwritten_shared_in_a_sum, 1, 32, "read of unwritten memory") {
  __shared__ int s[32], sums[32];
  if (t < 31) s[t] = t;
  __syncthreads();
  sums[t ^ 1] = s[t ^ 2] + 1;  // reported
  __syncthreads();
  int sum = sums[t];
  for (int half = 16; half != 0; half /= 2) sum += __shfl_down_sync(~0U, sum, half);
  if (t == 0) *x = sum;
}

PLANTED(shared_overrun, 1, 32, "byte 128 of the 128-byte shared variable 'first'") {
  __shared__ int first[32], second[32];
  first[t] = second[t] = 5;
  __syncthreads();
  first[t + 1] = t;  // reported
  __syncthreads();
  x[t] = first[t] + second[t ^ 1];
}

CORRECT(tree_sum, 4, 128) {
  __shared__ int s[128];
  s[t] = t;
  for (int half = 64; half != 0; half /= 2) {
    __syncthreads();
    if (t < half) s[t] += s[t + half];
  }
  if (t == 0) atomicAdd(x, s[0]);
}

CORRECT(volatile_warp_sum, 1, 64) {
  __shared__ int s[64];
  s[t] = t;
  __syncthreads();
  if (t >= 32) return;
  volatile int* v = s;
  for (int half = 32; half != 0; half /= 2) v[t] = v[t] + v[t + half];
  if (t == 0) *x = s[0];
}

CORRECT(warp_barriers, 1, 64) {
  __shared__ int s[64];
  s[t] = t;
  __syncwarp(t % 32 < 16 ? 0xFFFF : 0xFFFF0000);
  x[t] = s[t ^ 1];
  __syncwarp();
  s[t ^ 16] = 0;
}

CORRECT(early_return, 1, 128) {
  __shared__ int s[128];
  if (t >= 40) return;
  s[t] = t;
  __syncthreads();
  x[t] = s[39 - t];
}

CORRECT(neighbouring_bytes, 4, 64) { reinterpret_cast<char*>(fresh)[t * 4 + b] = t + b; }

CORRECT(equal_values, 4, 64) {
  __shared__ int s;
  s = 7;
  PTX("");
  x[0] = s;
}

CORRECT(compare_and_swap_loop, 4, 32) {
  for (int old = *x, seen; (seen = atomicCAS(x, old, old + 2)) != old;) old = seen;
}

CORRECT(flag_with_fence, 2, 64) {
  if (b == 1) {
    fresh[t] = t;
    __threadfence();
    __syncthreads();
    if (t == 0) *static_cast<volatile int*>(x) = 1;
  } else {
    if (t == 0) await(x);
    __threadfence();
    __syncthreads();
    x[16 + t] = fresh[63 - t];
  }
}

CORRECT(last_block_sums, 200, 32) {
  __shared__ bool last;
  if (t == 0) {
    fresh[b] = b;
    __threadfence();
    last = atomicAdd(x, 1) == gridDim.x - 1;
  }
  __syncthreads();
  for (int i = t; last && i < gridDim.x; i += 32) atomicAdd(x + 16, fresh[i]);
}

CORRECT(last_block_resets_the_count, 5, 32) {
  __shared__ bool last;
  if (t == 0) {
    fresh[b] = b;
    __threadfence();
    last = atomicAdd(x, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (last && t == 1) *x = fresh[0];
}

CORRECT(spin_lock, 4, 8) {
  for (int tries = 0; tries < 10'000'000; ++tries) {
    if (atomicCAS(x, 0, 1) != 0) continue;
    __threadfence();
    x[16] += 1;
    __threadfence();
    atomicExch(x, 0);
    return;
  }
}

CORRECT(named_barrier, 1, 96) {
  __shared__ int s[32];
  if (t < 32) {
    s[t] = t;
    PTX("bar.arrive 1, 64;");
  } else if (t < 64) {
    PTX("bar.sync 1, 64;");
    x[t] = s[63 - t];
  }
}

CORRECT(pipelined_copies, 2, 64) {
  __shared__ int s[2][64];
  COPY_ASYNC(&s[0][t], &x[t]);
  PTX("cp.async.commit_group;");
  for (int step = 0; step < 5; ++step) {
    COPY_ASYNC(&s[(step + 1) % 2][t], &x[64 * step + t]);
    PTX("cp.async.commit_group;");
    PTX("cp.async.wait_group 1;");
    __syncthreads();
    fresh[64 * b + t] = s[step % 2][63 - t];
    __syncthreads();
  }
  PTX("cp.async.wait_all;");
}

CORRECT(padded_struct, 1, 32) {
  struct alignas(16) Item {
    int key;
    double value;
  };
  Item* items = reinterpret_cast<Item*>(fresh);
  items[t].key = t;
  items[t].value = t;
  __syncthreads();
  reinterpret_cast<Item*>(x)[t] = items[31 - t];
}

template <class Algorithm>
__device__ Algorithm make() {
  __shared__ typename Algorithm::TempStorage storage;
  return Algorithm(storage);
}

CORRECT(cub_sums, 2, 96) {
  int first, second;
  make<cub::BlockScan<int, 96, cub::BLOCK_SCAN_RAKING>>().ExclusiveSum(t, first);
  make<cub::BlockScan<int, 96, cub::BLOCK_SCAN_WARP_SCANS>>().InclusiveSum(t, second);
  const int third = make<cub::BlockReduce<int, 96, cub::BLOCK_REDUCE_RAKING>>().Sum(first, 70);
  const int fourth = make<cub::BlockReduce<int, 96, cub::BLOCK_REDUCE_WARP_REDUCTIONS>>().Sum(second, 70);
  if (t == 0) x[b] = third + fourth;
}

CORRECT(cub_sorts, 1, 64) {
  int keys[2] = {t * 37 % 101, t * 11 % 53};
  make<cub::BlockRadixSort<int, 64, 2>>().Sort(keys, 0, 8);
  keys[0] ^= 5;
  make<cub::BlockMergeSort<int, 64, 2>>().Sort(keys, [](int left, int right) { return left > right; });
  x[t] = keys[0] + keys[1];
}

CORRECT(cub_partial_tile, 1, 64) {
  int items[4];
  make<cub::BlockLoad<int, 64, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>>().Load(x, items, 200, 3);
  make<cub::BlockHistogram<int, 64, 4, 16>>().Histogram(items, fresh + 1024);
  make<cub::BlockExchange<int, 64, 4>>().BlockedToStriped(items, items);
  make<cub::BlockStore<int, 64, 4, cub::BLOCK_STORE_TRANSPOSE>>().Store(fresh, items, 200);
}

CORRECT(cub_neighbours, 1, 64) {
  int items[2] = {t / 3, t / 2}, heads[2], tails[2], differences[2], previous[2] = {};
  make<cub::BlockDiscontinuity<int, 64>>().FlagHeadsAndTails(heads, tails, items, cuda::std::not_equal_to{});
  make<cub::BlockAdjacentDifference<int, 64>>().SubtractLeft(items, differences, cuda::std::minus{});
  make<cub::BlockShuffle<int, 64>>().Up(items, previous);
  x[t] = heads[0] + tails[1] + differences[0] + previous[0];
}

CORRECT(cub_runs_and_ranks, 1, 64) {
  using Decode = cub::BlockRunLengthDecode<int, 64, 2, 2>;
  __shared__ Decode::TempStorage storage;
  int values[2] = {t, -t}, lengths[2] = {t % 3 + 1, 1}, decoded[2], ranks[2];
  unsigned total = 0, keys[2] = {t * 37U % 101, t * 11U % 53};
  Decode(storage, values, lengths, total).RunLengthDecode(decoded);
  make<cub::BlockRadixRankMatch<64, 4, false>>().RankKeys(keys, ranks,
                                                          cub::BFEDigitExtractor<unsigned>(0, 4));
  make<cub::BlockHistogram<unsigned, 64, 2, 128, cub::BLOCK_HISTO_ATOMIC>>().Histogram(keys, fresh);
  x[t] = decoded[1] + ranks[0] + total;
}

// These are for the programs with several streams.
extern "C" __global__ void put(int* x, int value) { x[t] = value; }
template <int Value>
__global__ void put_constant(int* x, void (*)(int)) {
  x[t] = Value;
}
template __global__ void put_constant<7>(int*, void (*)(int));
extern "C" __global__ void get(int* out, const int* x) { out[t] = x[t]; }
extern "C" __global__ void count(int* x) { atomicAdd(x, 1); }
extern "C" __global__ void set_flag(volatile int* flag) { *flag = 1; }
extern "C" __global__ void await_flag(const int* flag) { await(flag); }
