"""Triton, on torch's tensors and stream."""

import triton
import triton.language as tl

from bench import peers, work
from bench.timing import Stopwatch
from bench.work import Launch


# Each `index` is a kernel of its own. Triton would also compile one for each kind of `n`, if it were let.
@triton.jit(do_not_specialize=["n"])
def axpy(out, x, y, a, n, index: tl.constexpr, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + i, a * tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n) + index, mask=i < n)


class Triton:
    def launch_torch(self, launches: list[Launch], timed: Stopwatch) -> None:
        torch = peers.get("torch")
        kernel, at, block = axpy[(1,)], torch.tensors, work.ELEMENTS
        calls = [(at[out], at[x], at[y], a, n, index) for index, _, out, x, y, a, n in launches]
        with timed(torch.stream.synchronize):
            for out, x, y, a, n, index in calls:
                kernel(out, x, y, a, n, index, block)
