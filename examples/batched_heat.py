"""Heat along a rod: an ordinary loop of small launches and temporaries, which the stream batches."""

import math
import sys

import numpy as np

import tenure

SOURCE = """
extern "C" __global__ void spread(double* next, const double* now, double left_end, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) next[i] = 0.5 * now[i] + 0.25 * ((i > 0 ? now[i - 1] : left_end) + (i < n - 1 ? now[i + 1] : 0));
}"""
N, STEPS = 64, 1000

device = tenure.Device(0)
device.set_current()
stream = device.create_stream()
spread = tenure.Program(SOURCE, "c++").compile("cubin").get_kernel("spread")
config = tenure.LaunchConfig(grid=1, block=N)

with stream.batch():
    rod = device.allocate(8 * N, stream=stream)
    rod.fill(0, stream=stream)
    for step in range(STEPS):
        before, rod = rod, device.allocate(8 * N, stream=stream)
        tenure.launch(stream, config, spread, rod, before, math.sin(step / 100), N)
result = rod.copy_to(np.empty(N), stream=stream)
stream.sync()

expected = np.zeros(N)
for step in range(STEPS):
    expected = np.convolve([math.sin(step / 100), *expected, 0], [0.25, 0.5, 0.25], "valid")
counters = stream.batch_counters
summary = f"{STEPS} steps, {counters.batched} of them in {counters.graphs_launched} graph launches"
if not np.allclose(result, expected, rtol=0, atol=1e-12):
    sys.exit(f"{summary}: WRONG")
print(f"{summary}: correct")
