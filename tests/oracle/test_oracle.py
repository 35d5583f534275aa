"""The simulator computes what a GPU does: the one at hand with TENURE_DRIVER=cuda, else a recorded one."""

import os
import re

import numpy as np
import oracle_runner
import pytest
from oracle_inputs import ELEMENTS
from oracle_runner import COLUMN, EXACT, RECORDING, compile_ptx, condense, digest, disagreements, find_kernels

KERNELS = list(find_kernels())

# Other options make other PTX of the same programs, which must give the same results.
VARIANTS = {
    "debug": (("-arch=compute_90", "-G"), {"programs", "threads"}),
    "blackwell": (("-arch=compute_100", "-lineinfo"), {"programs", "threads", "libraries", "math"}),
}
VARIANT_CASES = [
    pytest.param(kernel, options, id=f"{kernel.name}-{variant}")
    for variant, (options, sources) in VARIANTS.items()
    for kernel in KERNELS
    if kernel.source.stem in sources
]


def describe(kernel, column):
    line = column["line"]
    return f"{kernel.source.name}:{line}: {kernel.source.read_text().splitlines()[line - 1].strip()}"


def compare(kernel, columns, expected_rows, inputs):
    for index, (column, expected) in enumerate(zip(columns, expected_rows, strict=True)):
        threads = disagreements(column, expected)
        if not threads:
            continue
        where = describe(kernel, column)
        yield f"{where} (column {index}, {len(threads)} threads)"
        classes = {ELEMENTS.get(word, word) for word in re.findall(r"\w+", where)} & set(inputs.dtype.names)
        for t in threads[:4]:
            operands = {name: " ".join(f"{bits:x}" for bits in inputs[name][t]) for name in classes}
            yield f"  thread {t} has {column['values'][t]:#x}, not {expected[t]:#x}, from {operands}"


def compare_with_recording(kernel, ours, recorded, inputs):
    exact = ours.columns["format"] == EXACT
    printed, digests, rest = np.split(recorded, [1, 1 + exact.sum()])
    assert digest(ours.printed) == int(printed[0]), ours.printed
    for column, expected in zip(ours.columns[exact], digests.tolist(), strict=True):
        if digest(column["values"][: kernel.threads].tobytes()) != expected:
            yield f"{describe(kernel, column)} differs from the recording"
    yield from compare(kernel, ours.columns[~exact], rest.reshape(-1, kernel.threads), inputs)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_simulator_computes_what_the_gpu_does(kernel, simulator, gpu):
    ptx = compile_ptx(kernel.source)
    ours = simulator.run(kernel, ptx)
    assert len(ours.columns) > 0
    if gpu:
        theirs = gpu.run(kernel, ptx)
        assert ours.printed == theirs.printed
        problems = list(compare(kernel, ours.columns, theirs.columns["values"], simulator.inputs))
    elif path := os.environ.get("TENURE_ORACLE_VALUES"):
        with np.load(path) as values:
            problems = list(compare(kernel, ours.columns, values[kernel.name], simulator.inputs))
    else:
        with np.load(RECORDING) as recorded:
            problems = list(compare_with_recording(kernel, ours, recorded[kernel.name], simulator.inputs))
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(("kernel", "options"), VARIANT_CASES)
def test_compiler_options_change_no_result(kernel, options, simulator):
    plain = simulator.run(kernel, compile_ptx(kernel.source))
    # NVRTC has another code generator for compute_100, whose target the simulated device would refuse.
    ptx = compile_ptx(kernel.source, options).replace(b".target sm_100", b".target sm_90")
    other = simulator.run(kernel, ptx)
    assert other.printed == plain.printed
    assert list(compare(kernel, other.columns, plain.columns["values"], simulator.inputs)) == []


def test_recording_holds_every_kernel_and_no_other():
    with np.load(RECORDING) as recorded:
        assert sorted(recorded) == sorted(kernel.name for kernel in KERNELS)


def test_recording_tells_one_changed_bit(simulator):
    kernel = next(kernel for kernel in KERNELS if kernel.name == "half_library")
    result = simulator.run(kernel, compile_ptx(kernel.source))
    recorded = condense(kernel, result)
    assert list(compare_with_recording(kernel, result, recorded, simulator.inputs)) == []
    result.columns["values"][0, kernel.threads - 1] ^= np.uint64(1)
    assert len(list(compare_with_recording(kernel, result, recorded, simulator.inputs))) == 1


def test_a_run_that_fails_keeps_the_earlier_recording(monkeypatch, tmp_path):
    monkeypatch.setattr(oracle_runner, "GPU_DRIVER", oracle_runner.simulator_path())
    monkeypatch.setattr(oracle_runner, "find_kernels", lambda: [KERNELS[0]._replace(name="absent")])
    earlier = tmp_path / RECORDING.name
    earlier.write_bytes(b"earlier")
    with pytest.raises(AssertionError, match="cuModuleGetFunction"):
        oracle_runner.record(tmp_path)
    assert earlier.read_bytes() == b"earlier"


def test_comparison_allows_the_stated_error_and_no_more():
    column = np.zeros((), COLUMN)[()]
    column["format"], column["ulps"], column["absolute"] = 1, 2, 2**-30
    one, nan, infinity = 0x3F800000, 0x7FFFFFFF, 0x7F800000
    near = [(one, one + 2), (nan, 0xFFC00000), (0, 0x30800000)]
    far = [(one, one + 3), (one, one | 2**31), (infinity + 1, infinity), (0, 0x30800001)]
    column["values"][:7], expected = np.array(near + far, "u8").T
    assert disagreements(column, expected) == [3, 4, 5, 6]
    column["format"] = EXACT
    assert disagreements(column, expected) == list(range(7))
