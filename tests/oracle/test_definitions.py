"""The simulator against definitions that need no GPU: exact arithmetic, NumPy, and serial algorithms."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from oracle_inputs import ELEMENTS
from oracle_runner import Kernel, compile_ptx, disagreements, find_kernels

THREADS = 256
# A floating-point type's width, its mantissa's width, and its class of operands.
FLOATS = {"f16": (16, 10, "H"), "bf16": (16, 7, "B"), "f32": (32, 23, "F32"), "f64": (64, 52, "F64")}
ROUNDINGS = ["rn", "rz", "rm", "rp"]


def width(kind):
    return int(kind.lstrip("bfsu"))


def operand_class(kind):
    return FLOATS[kind][2] if kind in FLOATS else {16: "S", 32: "I32", 64: "I64"}[width(kind)]


def value(kind, bits):
    """The exact value. Infinity and the NaNs count on from the largest number."""
    bits %= 2 ** width(kind)
    sign, size = divmod(bits, 2 ** (width(kind) - 1))
    if kind not in FLOATS:
        return bits - (sign << width(kind)) * (kind[0] == "s")
    total, mantissa, _ = FLOATS[kind]
    exponent, fraction = divmod(size, 2**mantissa)
    scale = Fraction(2) ** (max(exponent, 1) - 2 ** (total - mantissa - 2) + 1 - mantissa)
    return (fraction + 2**mantissa * (exponent > 0)) * scale * (-1) ** sign


def infinity(kind):
    return 2 ** (width(kind) - 1) - 2 ** FLOATS[kind][1]


def is_finite(kind, bits):
    return kind not in FLOATS or bits % 2 ** (width(kind) - 1) < infinity(kind)


def is_rounded(kind, rounding, bits, exact):
    negative, size = divmod(bits, 2 ** (width(kind) - 1))
    if (exact != 0 and negative != (exact < 0)) or size > infinity(kind):
        return False
    exact, here = abs(exact), value(kind, size)
    below = value(kind, size - 1) if size else -1
    above = value(kind, size + 1) if size < infinity(kind) else math.inf
    if rounding == "rn":
        low, high = (below + here) / 2, math.inf if above == math.inf else (here + above) / 2
        return low < exact < high or (exact in (low, high) and size % 2 == 0)
    if rounding == ("rm" if negative else "rp"):
        return below < exact and (exact <= here or size == infinity(kind))
    return size < infinity(kind) and here <= exact and (exact < above or size == infinity(kind) - 1)


def statement(text, kind, sources):
    result = {16: "h", 32: "r", 64: "l"}[width(kind)]
    return f'OP{len(sources)}("{text}", {result}, {", ".join(map(operand_class, sources))});'


@pytest.fixture
def execute(simulator, tmp_path):
    """Runs cases of (instruction, type, sources' types, rest). Yields each result of finite operands."""

    def run(cases):
        lines = [statement(text, kind, sources) for text, kind, sources, _ in cases]
        source = tmp_path / "cases.cu"
        source.write_text("\n".join(['#include "oracle.cuh"', "KERNEL(cases) {", *lines, "}"]))
        result = simulator.run(
            Kernel(source, "cases", (1, 1, 1), (THREADS, 1, 1), False), compile_ptx(source)
        )
        for (text, kind, sources, rest), column in zip(cases, result.columns["values"], strict=True):
            name = operand_class(sources[0])
            for row, bits in zip(
                simulator.inputs[ELEMENTS.get(name, name)][:THREADS].tolist(), column.tolist(), strict=False
            ):
                operands = list(zip(sources, row, strict=False))
                if all(is_finite(*operand) for operand in operands):
                    yield text, kind, rest, [value(*operand) for operand in operands], bits

    return run


def test_arithmetic_is_correctly_rounded(execute):
    models = {"add": (2, operator.add), "sub": (2, operator.sub), "mul": (2, operator.mul)}
    models |= {"fma": (3, lambda a, b, c: a * b + c), "div": (2, operator.truediv)}
    cases = [
        (f"{name}.{rounding}.{kind}", kind, [kind] * count, (rounding, model))
        for kind in FLOATS
        for name, (count, model) in models.items()
        for rounding in (ROUNDINGS if width(kind) > 16 else ["rn"] * (name != "div"))
    ]
    for text, kind, (rounding, model), operands, bits in execute(cases):
        if model is not operator.truediv or operands[1] != 0:
            assert is_rounded(kind, rounding, bits, model(*operands)), (text, operands)


def test_conversions_to_floats_are_correctly_rounded(execute):
    cases = [
        (f"cvt.{rounding}.{kind}.{source}", kind, [source], rounding)
        for kind in FLOATS
        for source in ["s32", "u64", "f32", "f64"]
        for rounding in ROUNDINGS
        if source not in FLOATS or width(source) > width(kind)
    ]
    for text, kind, rounding, (operand,), bits in execute(cases):
        assert is_rounded(kind, rounding, bits, operand), (text, operand)


def test_conversions_to_integers_round_and_saturate(execute):
    models = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
    cases = [
        (f"cvt.{rounding}.{kind}.{source}", kind, [source], model)
        for kind in ["s16", "u32", "s64", "u64"]
        for source in FLOATS
        for rounding, model in models.items()
    ]
    for text, kind, model, (operand,), bits in execute(cases):
        lowest = -(2 ** (width(kind) - 1)) * (kind[0] == "s")
        assert value(kind, bits) == min(max(model(operand), lowest), lowest + 2 ** width(kind) - 1), (
            text,
            operand,
        )


def test_integer_arithmetic_wraps(execute):
    def quotient(a, b):
        return math.trunc(Fraction(a, b))

    models = {
        "sub": lambda n, a, b: a - b,
        "mul.lo": lambda n, a, b: a * b,
        "mul.hi": lambda n, a, b: a * b >> n,
        "mad.hi": lambda n, a, b, c: (a * b >> n) + c,
        "div": lambda n, a, b: quotient(a, b) if b else -1,
        "rem": lambda n, a, b: a - b * quotient(a, b) if b else -1,
        "min": lambda n, a, b: min(a, b),
        "max": lambda n, a, b: max(a, b),
        "sad": lambda n, a, b, c: abs(a - b) + c,
    }
    cases = [
        (f"{name}.{kind}", kind, [kind] * (model.__code__.co_argcount - 1), model)
        for kind in ["u16", "s16", "u32", "s32", "u64", "s64"]
        for name, model in models.items()
    ]
    for text, kind, model, operands, bits in execute(cases):
        assert bits == model(width(kind), *operands) % 2 ** width(kind), (text, operands)


def outputs(simulator, name):
    kernel = next(kernel for kernel in find_kernels() if kernel.name == name)
    columns = simulator.run(kernel, compile_ptx(kernel.source)).columns
    return columns, columns["values"][:, : kernel.threads], simulator.inputs[: kernel.threads]


@pytest.mark.parametrize(
    ("name", "field", "functions"),
    [
        ("single_exponentials", "F32", "exp - expm1 log log2 log1p power cbrt hypot sinh tanh arcsinh"),
        ("single_trigonometry", "F32", "sin cos tan - arcsin arccos arctan2"),
        ("double_functions", "F64", "exp log power cbrt - hypot sin tan arccos arctan2 tanh"),
    ],
)
def test_math_library_agrees_with_numpy(simulator, name, field, functions):
    columns, _, inputs = outputs(simulator, name)
    size = inputs[field].itemsize
    with np.errstate(all="ignore"):
        operands = inputs[field].view(f"f{size}").T.astype(np.longdouble)
        for column, function in zip(columns, functions.split(), strict=True):
            if function != "-":
                ufunc = getattr(np, function)
                expected = ufunc(*operands[: ufunc.nin]).astype(f"f{size}")
                assert disagreements(column, expected.view(f"u{size}")) == [], function


def test_threads_that_work_together_get_the_serial_result(simulator):
    _, (keys,), inputs = outputs(simulator, "bitonic_sort")
    assert (
        keys.astype("i4").tolist()
        == np.sort(inputs["I32"][:, 0].astype("i4").reshape(2, -1)).ravel().tolist()
    )
    _, (sums,), inputs = outputs(simulator, "block_scan")
    assert sums.tolist() == inputs["I64"][:, 0].reshape(2, -1).cumsum(axis=1).ravel().tolist()
    _, (bins,), _ = outputs(simulator, "histogram")
    assert bins.tolist() == np.bincount(simulator.inputs["I32"][:, 0] % 256).tolist()
    _, (totals,), inputs = outputs(simulator, "spin_lock")
    assert set(totals.tolist()) == {int(inputs["I32"][:, 0].sum(dtype="u4"))}

    _, (values, _), inputs = outputs(simulator, "grid_barrier")
    expected = inputs["I32"][:, 0]
    for _ in range(3):
        expected = expected * 3 + np.roll(expected, -101)
    assert values.tolist() == expected.tolist()

    _, (sums, scans, *_, wide_xors, _), inputs = outputs(simulator, "group_tiles")
    assert sums[::8].tolist() == inputs["I64"][:, 0].reshape(-1, 8).sum(axis=1).tolist()
    assert scans.tolist() == inputs["I32"][:, 0].reshape(-1, 8).cumsum(axis=1, dtype="u4").ravel().tolist()
    assert (
        wide_xors[::128].tolist()
        == np.bitwise_xor.reduce(inputs["I32"][:, 0].reshape(-1, 128), axis=1).tolist()
    )


def test_recursion_gets_the_serial_result(simulator):
    _, (numbers, _), _ = outputs(simulator, "recursion")
    assert numbers.tolist() == [[0, 1, 1, 2, 3, 5, 8, 13, 21][t % 9] for t in range(96)]
