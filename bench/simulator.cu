// The simulator's workloads: one that streams through memory, one that lives in shared memory, and one of
// atomics.
extern "C" __global__ void saxpy(float* out, const float* in, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] += 2.0f * in[i];
}

// Squares a matrix whose side is a multiple of 16.
extern "C" __global__ void product(float* out, const float* in, int n) {
  __shared__ float left[16][16], right[16][16];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const int row = blockIdx.x / (n / 16) * 16 + y, column = blockIdx.x % (n / 16) * 16 + x;
  float sum = 0;
  for (int tile = 0; tile < n; tile += 16) {
    left[y][x] = in[row * n + tile + x];
    right[y][x] = in[(tile + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  out[row * n + column] = sum;
}

extern "C" __global__ void histogram(unsigned* out, const unsigned* in, int n) {
  __shared__ unsigned bins[256];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  bins[threadIdx.x] = 0;
  __syncthreads();
  if (i < n) atomicAdd(&bins[(in[i] + i * 2654435761U) >> 24], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}
