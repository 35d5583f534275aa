import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenure
from compiling import (
    CALLEE,
    CALLER,
    DOUBLE,
    SAVED_FORMS,
    STORE,
    TEMPLATE,
    assert_runs_with_checks,
    bare,
    code_of,
    nvvm_kernel,
    program,
    stored,
)
from support import run_python
from tenure import CUDAError, CUDAWarning, Linker, LinkerOptions, ObjectCode
from tenure.typing import CompilerBackendType, ObjectCodeFormatType

LTO = {"link_time_optimization": True}


def part(source, kind="ptx", **options):
    return code_of(source, kind, relocatable_device_code=True, **options)


def linker(*inputs, **options):
    return Linker(*inputs, options=LinkerOptions(**{"arch": f"sm_{tenure.Device(0).arch}", **options}))


@pytest.mark.parametrize(
    "kinds",
    [("ptx", "ptx"), ("cubin", "ptx"), ("cubin", "cubin"), ("ltoir", "ltoir"), ("ltoir", "cubin")],
    ids="+".join,
)
def test_linked_code_runs_with_its_checks(rig, kinds):
    code = linker(*map(part, (CALLER, CALLEE), kinds), link_time_optimization="ltoir" in kinds).link("cubin")
    assert (code.code_type, code.name) == ("cubin", "<default linker>")
    assert_runs_with_checks(rig, pickle.loads(pickle.dumps(code)))


@pytest.mark.gpu
def test_a_callee_whose_ptx_cannot_be_had_runs_with_checks_too(rig):
    for callee, options in [
        (part(CALLEE, "ltoir"), LTO),
        (ObjectCode.from_cubin(bare(part(CALLEE, "cubin").code)), {}),
    ]:
        assert_runs_with_checks(rig, linker(part(CALLER), callee, **options).link("cubin"))


@pytest.mark.sim
def test_the_simulator_names_a_callee_whose_ptx_cannot_be_had(rig):
    code = linker(part(CALLER), part(CALLEE, "ltoir"), **LTO).link("cubin")
    with pytest.raises(CUDAError, match="unresolved external function '_Z5twicef'"):
        code.get_kernel("store")


def test_lto_inlines_across_languages_and_can_stop_at_ptx(rig):
    caller = program(nvvm_kernel("_Z5twicef"), "nvvm").compile("ltoir")
    code = linker(caller, part(CALLEE, "ltoir"), ptx=True, name="whole", **LTO).link(ObjectCodeFormatType.PTX)
    assert (code.name, code.code_type, b"call" in code.code) == ("whole", "ptx", False)
    assert_runs_with_checks(rig, code)


@pytest.mark.parametrize("order", [1, -1])
def test_modules_share_variables_and_templates_and_keep_their_statics(rig, order):
    common = """
        template <int N> __noinline__ __device__ int plus(int x) { return x + N; }
        static __device__ volatile int own = OWN;
        static __noinline__ __device__ int mine() { return plus<1>(own); }
    """
    first = common.replace("OWN", "100") + "extern __device__ int shared; __device__ int other();"
    second = (
        common.replace("OWN", "20")
        + "__device__ int shared = 3000; __device__ int other() { return mine(); }"
    )
    inputs = [part(first + STORE.replace("VALUE", "shared + mine() + other()")), part(second)]
    assert stored(rig, linker(*inputs[::order]).link("cubin")) == 3122


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")
def test_what_nvcc_has_built_links(rig, tmp_path):
    (tmp_path / "f.cu").write_text(CALLEE)
    nvcc = f"nvcc -rdc=true -gencode arch=compute_{rig.device.arch},code=lto_{rig.device.arch} f.cu"
    subprocess.run(f"{nvcc} -c && {nvcc} -fatbin && ar rc f.a f.o", shell=True, cwd=tmp_path, check=True)
    constructors = {
        "f.o": ObjectCode.from_object,
        "f.a": ObjectCode.from_library,
        "f.fatbin": ObjectCode.from_fatbin,
    }
    for name, constructor in constructors.items():
        assert (
            stored(rig, linker(part(CALLER, "ltoir"), constructor(tmp_path / name), **LTO).link("cubin"))
            == 42
        )


def test_name_expressions_survive_the_link(rig):
    inputs = [
        program(TEMPLATE, relocatable_device_code=True).compile("ptx", names)
        for names in (["times<2>"], ["times<2>", "times<3>"])
    ]
    code = linker(*inputs).link("cubin")
    assert [stored(rig, code, f"times<{n}>") for n in (2, 3)] == [42, 63]


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_ptx_links_as_people_save_it(rig, form, tmp_path):
    path = tmp_path / "deux fois é.ptx"
    path.write_bytes(SAVED_FORMS[form](part(CALLEE).code.decode()))
    assert stored(rig, linker(part(CALLER), ObjectCode.from_ptx(path)).link("cubin")) == 42


def test_a_linker_outlives_its_inputs_and_links_any_number_of_times_on_any_thread(rig):
    with ObjectCode.from_ptx(part(CALLER).code) as caller:
        joined = Linker(caller, part(CALLEE))
    with ThreadPoolExecutor(3) as pool:
        codes = list(pool.map(joined.link, ["cubin"] * 3))
    joined.close()
    assert [stored(rig, code) for code in codes] == [42] * 3
    with pytest.raises(RuntimeError, match="ObjectCode.*closed"):
        Linker(caller)


@pytest.mark.parametrize("kind", ["ptx", "ltoir"])
def test_a_thread_links_on_after_another_has_closed_its_linkers(kind):
    def make():
        return linker(part(CALLER, kind), part(CALLEE, kind), link_time_optimization=kind == "ltoir")

    with ThreadPoolExecutor(1) as other:
        for _ in range(3):
            other.submit(make().close).result()
            joined = make()
            assert b".entry store" in joined.link("cubin").code
            assert joined.handle != 0
            other.submit(joined.close).result()


def test_a_refused_cubin_hangs_no_other_thread():
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import pytest, tenure
        from compiler.test_linker import CALLEE, linker, part

        def link_elsewhere():
            return ThreadPoolExecutor(1).submit(linker, part(CALLEE, "cubin")).exception()

        with pytest.raises(tenure.CUDAError):
            linker(part(CALLEE, "cubin", arch="sm_80"), arch="sm_90")
        assert link_elsewhere() is None
        damaged = bytearray(part(CALLEE, "cubin").code)
        damaged[4] = 1  # A 32-bit ELF file.
        with pytest.raises(tenure.CUDAError, match="cannot be linked"):
            linker(tenure.ObjectCode.from_cubin(damaged))
        linker(part(CALLEE)).link("cubin")
        if tenure._core.nvjitlink_info()[1] == (13, 0):
            assert "only on the thread" in str(link_elsewhere())
    """
    result = run_python(script)
    assert result.returncode == 0, result.stderr


def test_the_logs_of_a_link_outlast_close():
    with linker(part(CALLER), part(CALLEE), name="mine", verbose=True) as joined:
        assert (repr(joined), joined.which_backend()) == ("<Linker 'mine'>", CompilerBackendType.NVJITLINK)
        assert joined.handle != 0
        joined.link("cubin")
    assert (joined.is_closed, joined.handle, joined.get_error_log()) == (True, 0, "")
    assert "store" in joined.get_info_log()


def test_a_closed_linker_is_refused():
    joined = linker(part(CALLEE))
    joined.close()
    for call in (lambda: joined.link("cubin"), joined.get_info_log, joined.get_error_log):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def test_a_failed_link_has_its_log_in_the_error_and_in_the_linker():
    joined = linker(part(CALLER))
    for _ in range(2):
        with pytest.raises(CUDAError, match="Undefined reference to '_Z5twicef'") as caught:
            joined.link("cubin")
    assert caught.value.call == "nvJitLinkComplete"
    assert "_Z5twicef" in joined.get_error_log()


def test_a_cubin_that_is_not_relocatable_is_not_dropped_in_silence(rig):
    with pytest.warns(CUDAWarning, match="leaves out the cubin.*relocatable_device_code"):
        code = linker(code_of(DOUBLE), part(CALLEE)).link("cubin")
    with pytest.raises(CUDAError, match="has no kernel 'store'"):
        code.get_kernel("store")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (Linker, ValueError, "at least one"),
        (lambda: Linker([part(CALLEE)]), TypeError, "an ObjectCode, got list"),
        (lambda: Linker(part(CALLEE), options="-g"), TypeError, "LinkerOptions or a dict"),
        (lambda: linker(part(CALLEE), kernels_used=[None]), TypeError, "kernels_used"),
        (lambda: linker(part(CALLEE), arch="sm_9.0"), CUDAError, "UNRECOGNIZED_ARCH.*-arch=sm_9.0"),
        (lambda: linker(part(CALLEE), optimization_level=1), CUDAError, "UNRECOGNIZED_OPTION.*-O1"),
        (lambda: linker(part(CALLEE)).link("fatbin"), ValueError, "makes 'cubin', 'ptx' or 'ltoir'"),
        (lambda: linker(part(CALLEE)).link("ltoir"), ValueError, "needs the option link_time_optimization"),
        (lambda: linker(part(CALLEE), **LTO).link("ltoir"), ValueError, "would lose the ptx"),
        (lambda: linker(part(CALLEE), incremental=True, ptx=True), ValueError, "cannot stop at PTX"),
        (lambda: linker(part(CALLEE)).link("ptx"), CUDAError, "link_time_optimization and ptx"),
        (lambda: linker(part(DOUBLE, "ltoir"), ptx=True, **LTO).link("cubin"), CUDAError, "link to ptx"),
        (lambda: linker(part(CALLEE, "ltoir")), CUDAError, "needs the option link_time_optimization"),
        (lambda: linker(part(CALLEE), part(CALLEE, "cubin")), CUDAError, "'_Z5twicef' is defined both in"),
        (
            lambda: linker(part(CALLEE, "cubin", arch="sm_80"), arch="sm_90"),
            CUDAError,
            "sm_80, and the link is for sm_90",
        ),
        (
            lambda: linker(part(CALLEE, arch="sm_90"), arch="sm_80"),
            CUDAError,
            "sm_90, and the link is for sm_80",
        ),
        (lambda: linker(ObjectCode.from_cubin(part(CALLEE, "cubin").code[:900])), CUDAError, "is truncated"),
        (
            lambda: linker(ObjectCode.from_ltoir(part(DOUBLE, "ltoir").code[:300]), **LTO).link("cubin"),
            CUDAError,
            "input 0",
        ),
        (
            lambda: linker(ObjectCode.from_object(b"junk" * 20)),
            CUDAError,
            "the object 'input 0' cannot be linked",
        ),
        (lambda: linker(ObjectCode.from_library("pas là.a")), CUDAError, "pas là.a': No such file"),
    ],
)
def test_a_wrong_call_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
