"""Writes the PTX files in this folder. They were made with Triton 3.9.0, which needs no GPU for this."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def softmax(out, x, columns):
    offsets = tl.arange(0, 256)
    row = tl.program_id(0) * columns + offsets
    values = tl.load(x + row, mask=offsets < columns, other=-float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + row, powers / tl.sum(powers, 0), mask=offsets < columns)


@triton.jit
def transpose(out, x):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + tile, tl.trans(tl.load(x + tile)))


@triton.jit
def dot(out, a, b, depth):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for k in range(0, depth, 32):
        total = tl.dot(tl.load(a + rows * depth + k + columns), tl.load(b + (k + rows) * 32 + columns), total)
    tl.store(out + rows * 32 + columns, total)


for kernel, architecture, types in [
    (softmax, 90, ["*fp32", "*fp32", "i32"]),
    (transpose, 90, ["*fp16", "*fp16"]),
    (dot, 80, ["*fp32", "*fp16", "*fp16", "i32"]),
]:
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(types))}
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), attrs=aligned)
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = True
        compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), {"ptx_version": 87})
    header = (
        f"// Made by generate.py with Triton {triton.__version__}.\n// shared: {compiled.metadata.shared}\n"
    )
    Path(__file__).with_name(f"{kernel.__name__}.ptx").write_text(header + compiled.asm["ptx"])
