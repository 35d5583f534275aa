// The kernels of batching.py.

extern "C" __global__ void spin(unsigned nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < nanoseconds);
}

// Conjugate gradients for the matrix with 2.1 on its diagonal and -1 beside it, and a right side of ones.
// Each iteration has two sums of its own, which start at zero.
struct Sums {
  double rr, pq;
};

__device__ int row() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ void accumulate(double* sum, double value) {
  for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(~0u, value, offset);
  if (threadIdx.x % 32 == 0) atomicAdd(sum, value);
}

extern "C" __global__ void start(Sums* sums, double* x, double* r, double* p) {
  x[row()] = 0;
  r[row()] = p[row()] = 1;
  accumulate(&sums[0].rr, 1);
}

extern "C" __global__ void apply(Sums* sums, int step, double* q, const double* p) {
  const int i = row(), last = gridDim.x * blockDim.x - 1;
  q[i] = 2.1 * p[i] - (i > 0 ? p[i - 1] : 0) - (i < last ? p[i + 1] : 0);
  accumulate(&sums[step].pq, p[i] * q[i]);
}

extern "C" __global__ void move(Sums* sums, int step, double* x, double* r, const double* p,
                                const double* q) {
  const double alpha = sums[step].rr / sums[step].pq;
  x[row()] += alpha * p[row()];
  r[row()] -= alpha * q[row()];
  accumulate(&sums[step + 1].rr, r[row()] * r[row()]);
}

extern "C" __global__ void turn(const Sums* sums, int step, double* p, const double* r) {
  p[row()] = r[row()] + sums[step + 1].rr / sums[step].rr * p[row()];
}
