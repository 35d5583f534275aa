"""Inputs of a link that disagree about a symbol, which nvJitLink alone would let through."""

import pytest

import tenure
from compiling import STORE, bare, code_of, stored
from support import run_python


def kernel(value):
    return STORE.replace("VALUE", value)


CONFLICTS = {
    "is defined both": ("__device__ int v = 1;" + kernel("v"), "__device__ int v = 2;"),
    "has 32 bytes": ("extern __device__ int v[8];" + kernel("v[7]"), "__device__ int v[2];"),
    "is a __device__ variable": ("extern __device__ int v;" + kernel("v"), "__constant__ int v;"),
    "has different parameters": (
        'extern "C" __device__ int v(int);' + kernel("v(1)"),
        'extern "C" __device__ double v(double a, double b) { return a; }',
    ),
}
needs_13 = pytest.mark.skipif(
    tenure._core.nvjitlink_info()[1] < (13, 0), reason="an earlier nvJitLink gives no symbols of an input"
)


def part(source, kind):
    code = code_of(source, "cubin" if kind == "bare" else kind, relocatable_device_code=True)
    return tenure.ObjectCode.from_cubin(bare(code.code)) if kind == "bare" else code


def link(*parts, **options):
    return tenure.Linker(*parts, options={"arch": f"sm_{tenure.Device(0).arch}", **options}).link("cubin")


@needs_13
@pytest.mark.parametrize("kind", ["ptx", "bare"])
@pytest.mark.parametrize("conflict", CONFLICTS)
def test_a_conflict_raises_and_names_the_symbol_and_both_inputs(conflict, kind, capfd):
    with pytest.raises(tenure.CUDAError, match=f"'v' {conflict}.* in '.*' and.* in '.*'"):
        link(*(part(source, kind) for source in CONFLICTS[conflict]))
    assert capfd.readouterr().err == ""


def test_a_variable_that_lto_ir_and_a_cubin_both_define_raises():
    first, second = CONFLICTS["is defined both"]
    with pytest.raises(tenure.CUDAError):
        link(part(first, "ltoir"), part(second, "cubin"), link_time_optimization=True)


@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_what_inputs_may_share_is_no_conflict(rig, kind):
    shared = """
        static __device__ int own = 1;
        template <int N> __device__ int weak = N;
        template <int N> __device__ __noinline__ int get() { return N; }
        extern __shared__ int scratch[];
        struct Pair { char a; double b; };
    """
    first = "extern __device__ int open[]; __device__ int f(Pair, bool);" + kernel(
        "x < 0 ? scratch[0] : own + weak<2> + get<3>() + open[1] + f({1, 2}, true)"
    )
    second = """
        __device__ int open[2] = {0, 30};
        __device__ int f(Pair p, bool b) { return p.b < 0 ? scratch[1] : own * b + weak<2> + get<3>(); }
    """
    assert stored(rig, link(part(shared + first, kind), part(shared + second, kind))) == 42


def test_a_bad_link_after_one_with_lto_kills_no_process():
    script = """
        import pytest, tenure
        from compiler.test_link_conflicts import CONFLICTS, kernel, link, part
        link(part(kernel("1"), "ltoir"), link_time_optimization=True)
        with pytest.raises(tenure.CUDAError, match="defined both"):
            link(*(part(source, "ptx") for source in CONFLICTS["is defined both"]))
        # A message that Tenure does not foresee must be safe too.
        link(part(kernel("1"), "cubin"), part("__device__ int w;", "ptx"), verbose=True)
    """
    result = run_python(script)
    assert result.returncode == 0, result.stderr
