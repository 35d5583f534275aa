// The kernels that every contender launches.

#define AXPY(index)                                                                                     \
  extern "C" __global__ void axpy_##index(float* out, const float* x, const float* y, float a, int n) { \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                                                \
    if (i < n) out[i] = a * x[i] + y[i] + index;                                                        \
  }

// clang-format off
AXPY(0) AXPY(1) AXPY(2) AXPY(3) AXPY(4) AXPY(5) AXPY(6) AXPY(7)
AXPY(8) AXPY(9) AXPY(10) AXPY(11) AXPY(12) AXPY(13) AXPY(14) AXPY(15)

// Holds its stream until the host sets the flag, or for a minute at most.
extern "C" __global__ void gate(volatile int* open) {
  for (int waits = 0; *open == 0 && waits < 60000; ++waits) __nanosleep(1000000);
}
// clang-format on
