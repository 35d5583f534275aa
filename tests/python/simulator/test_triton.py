"""PTX from Triton runs unchanged. tests/data/triton/generate.py made it."""

import re
from pathlib import Path

import numpy as np
import pytest

import tenure

FOLDER = Path(__file__).parents[2] / "data" / "triton"


@pytest.fixture
def run(rig):
    if rig.device.arch != "90":
        pytest.skip("needs compute capability 9.0")

    def run(name, grid, out, *arguments):
        ptx = (FOLDER / f"{name}.ptx").read_bytes()
        shared = int(re.search(rb"// shared: (\d+)", ptx)[1])
        values = [out, *arguments]
        for i, value in enumerate(values):
            if isinstance(value, np.ndarray):
                values[i] = rig.pinned(value.nbytes)
                memoryview(values[i])[:] = value.tobytes()
        kernel = tenure.ObjectCode.from_ptx(ptx).get_kernel(name)
        config = tenure.LaunchConfig(grid=grid, block=128, shmem_size=shared)
        # Triton adds two pointers to scratch memory, which these kernels don't use.
        tenure.launch(rig.a, config, kernel, *values, 0, 0)
        rig.a.sync()
        return np.frombuffer(bytes(memoryview(values[0])), out.dtype).reshape(out.shape)

    return run


def numbers(kind, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(kind)


def test_softmax(run):
    x = numbers("f4", 3, 208)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(run("softmax", 3, np.zeros_like(x), x, 208), expected, rtol=1e-5)


def test_transpose(run):
    x = numbers("f2", 32, 32)
    np.testing.assert_array_equal(run("transpose", 1, np.zeros_like(x), x), x.T)


def test_dot(run):
    a, b = numbers("f2", 32, 128), numbers("f2", 128, 32)
    product = run("dot", 1, np.zeros((32, 32), "f4"), a, b, 128)
    np.testing.assert_allclose(product, a.astype("f8") @ b, atol=1e-4)
