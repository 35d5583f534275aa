"""y = a * x + y on the device, checked on the host."""

import array
import ctypes
import sys

import tenure

SOURCE = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, size_t n) {
  const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""
N = 100_000

device = tenure.Device(0)
device.set_current()
stream = device.create_stream()
saxpy = tenure.Program(SOURCE, "c++").compile("cubin").get_kernel("saxpy")

host = tenure.LegacyPinnedMemoryResource().allocate(4 * N)
values = memoryview(host).cast("f")
values[:] = array.array("f", range(N))

x = device.allocate(host.size, stream=stream)
y = device.allocate(host.size, stream=stream)
x.copy_from(host, stream=stream)
y.fill(ctypes.c_float(1), stream=stream)
tenure.launch(stream, tenure.LaunchConfig(grid=(N + 255) // 256, block=256), saxpy, 2.0, x, y, N)
y.copy_to(host, stream=stream)
del x, y  # The work is still queued, and keeps both until it has ended.
stream.sync()

if values.tolist() != [2 * i + 1 for i in range(N)]:
    sys.exit(f"saxpy of {N} elements: WRONG")
print(f"saxpy of {N} elements: correct")
