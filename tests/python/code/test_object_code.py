import copy
import pickle
import struct
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenure
from compiling import DOUBLE, SAVED_FORMS, assert_runs_with_checks, bare, code_of, stored, with_version
from support import run_python
from tenure import CUDAError, ObjectCode

KINDS = ["cubin", "ptx", "ltoir", "fatbin", "object", "library"]


def constructor(kind):
    return {
        "cubin": ObjectCode.from_cubin,
        "ptx": ObjectCode.from_ptx,
        "ltoir": ObjectCode.from_ltoir,
        "fatbin": ObjectCode.from_fatbin,
        "object": ObjectCode.from_object,
        "library": ObjectCode.from_library,
    }[kind]


def described(code):
    return code.code, code.code_type, code.name, code.symbol_mapping


@pytest.mark.parametrize("kind", KINDS)
def test_each_constructor_keeps_what_it_is_given_and_so_does_a_pickle(kind, tmp_path):
    path = tmp_path / "my côde.bin"
    path.write_bytes(b"\0any\xff")
    forms = [(b"\0any\xff",) * 2, (bytearray(b"any"), b"any"), (path, str(path)), (str(path),) * 2]
    for module, expected in forms:
        code = constructor(kind)(module, name="größe", symbol_mapping={"a": "b"})
        assert described(code) == (expected, kind, "größe", {"a": "b"})
        assert described(pickle.loads(pickle.dumps(code))) == described(copy.copy(code)) == described(code)
        assert repr(code) == f"<ObjectCode 'größe' code_type='{kind}'>"


@pytest.mark.parametrize("kind", ["cubin", "ptx"])
def test_code_runs_with_its_checks_after_bytes_a_file_and_a_pickle(rig, kind, tmp_path):
    original = code_of(DOUBLE, kind)
    path = tmp_path / "déjà vu.bin"
    path.write_bytes(original.code)
    from_file = constructor(kind)(path)
    path.unlink()
    pickled = [pickle.loads(pickle.dumps(code)) for code in (original, from_file)]
    for code in [constructor(kind)(original.code), from_file, *pickled]:
        assert_runs_with_checks(rig, code)


def test_ptx_may_be_a_str(rig):
    assert_runs_with_checks(rig, ObjectCode.from_ptx(code_of(DOUBLE, "ptx").code.decode()))


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_ptx_loads_as_people_save_it(rig, form, tmp_path):
    path = tmp_path / "noyau écrit.ptx"
    path.write_bytes(SAVED_FORMS[form](code_of(DOUBLE, "ptx").code.decode()))
    assert_runs_with_checks(rig, ObjectCode.from_ptx(path))


@pytest.mark.gpu
def test_a_cubin_from_elsewhere_runs(rig):
    assert stored(rig, ObjectCode.from_cubin(bare(code_of(DOUBLE).code))) == 42


@pytest.mark.gpu
def test_the_driver_itself_loads_a_cubin_with_ptx_behind_it(rig, tmp_path):
    driver = pytest.importorskip("cuda.bindings.driver")
    path = tmp_path / "store.cubin"
    path.write_bytes(code_of(DOUBLE).code)
    for status, module in (driver.cuModuleLoadData(path.read_bytes()), driver.cuModuleLoad(bytes(path))):
        assert (
            status == driver.cuModuleGetFunction(module, b"store")[0] == driver.cuModuleUnload(module)[0] == 0
        )


def test_a_symbol_mapping_renames_kernels(rig):
    code = ObjectCode.from_cubin(code_of(DOUBLE).code, symbol_mapping={"other name": b"store"})
    code.symbol_mapping.clear()
    assert code.symbol_mapping == {"other name": b"store"}
    assert [stored(rig, code, name) for name in ("other name", b"other name", "store")] == [42] * 3


@pytest.mark.parametrize("name", ["absent", "store\0"])
def test_a_missing_kernel_is_an_error(rig, name):
    with pytest.raises(CUDAError, match="NOT_FOUND.*has no kernel"):
        code_of(DOUBLE).get_kernel(name)


def test_the_error_for_a_missing_kernel_lists_the_name_expressions(rig):
    source = "template <int N, int M> __global__ void k() {}"
    code = tenure.Program(source, "c++").compile("cubin", [f"k<{n},0>" for n in range(10)])
    with pytest.raises(CUDAError, match="no kernel 'k<0, 0>'.* are 'k<0,0>', 'k<1,0>', .* and 2 more"):
        code.get_kernel("k<0, 0>")


def test_object_code_equals_only_itself_and_loads_once(rig):
    one, other = (ObjectCode.from_cubin(code_of(DOUBLE).code) for _ in range(2))
    assert len({one, one, other}) == 2
    assert weakref.ref(one)() == one != other
    assert int(one.handle) == int(one.handle) != int(other.handle)
    assert one.get_module() == one.get_module() != other.get_module()


def test_a_kernel_outlives_its_closed_code(rig):
    with ObjectCode.from_cubin(code_of(DOUBLE).code) as code:
        kernel = code.get_kernel("store")
    tenure.launch(rig.a, rig.config, kernel, rig.result, 4.0)
    rig.a.sync()
    assert rig.results() == {8}
    for use in (lambda: code.get_kernel("store"), lambda: code.handle, lambda: pickle.dumps(code)):
        with pytest.raises(RuntimeError, match="closed"):
            use()


@given(st.data())
def test_a_cubin_cut_anywhere_is_called_truncated(data):
    whole = code_of(DOUBLE).code
    end = len(bare(whole))
    edges = st.sampled_from([1, 4, 63, 64, end - 1, end + 2, end + 12, len(whole) - 1])
    size = data.draw(edges | st.integers(1, end - 1) | st.integers(end + 2, len(whole) - 1))
    with pytest.raises(CUDAError, match=f"the cubin 'cut' is truncated: it ends after {size} bytes"):
        ObjectCode.from_cubin(whole[:size], name="cut").get_kernel("store")


@pytest.mark.parametrize(
    ("kind", "module", "message"),
    [
        ("cubin", b"", "the cubin is empty"),
        ("cubin", b"This is no code at all.", "the cubin cannot be loaded"),
        ("fatbin", struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 1000), "the fatbin is truncated.*1016"),
    ],
)
def test_what_cannot_be_loaded_says_why(rig, kind, module, message):
    with pytest.raises(CUDAError, match=message):
        constructor(kind)(module).get_kernel("store")


def test_code_that_needs_linking_is_refused_before_the_driver_sees_it(rig):
    with pytest.raises(RuntimeError, match="give the ltoir to a Linker") as raised:
        ObjectCode.from_ltoir(b"any").get_kernel("store")
    assert raised.type is RuntimeError


def test_wrong_ptx_gets_the_drivers_log(rig):
    ptx = code_of(DOUBLE, "ptx").code.replace(b"ret;", b"bra nowhere;")
    with pytest.raises(CUDAError, match="(?s)INVALID_PTX.*the ptx 'wrong' cannot be loaded.*nowhere"):
        ObjectCode.from_ptx(ptx, name="wrong").get_kernel("store")


@pytest.mark.parametrize(("kind", "arch"), [("cubin", "sm_75"), ("cubin", "sm_121"), ("ptx", "sm_121")])
def test_code_for_another_architecture_names_both(rig, kind, arch):
    if arch == f"sm_{rig.device.arch}":
        pytest.skip("that is this device's")
    with pytest.raises(CUDAError, match=f"architecture {arch}, and this machine has sm_{rig.device.arch}"):
        code_of(DOUBLE, kind, arch=arch).get_kernel("store")


def test_ptx_from_a_newer_compiler_says_so(rig):
    code = ObjectCode.from_ptx(with_version(code_of(DOUBLE, "ptx").code, b"99.1"))
    with pytest.raises(CUDAError, match=r"newer compiler \(PTX 99.1\) than this driver \(CUDA \d.*cubin"):
        code.get_kernel("store")


@pytest.mark.sim
@pytest.mark.parametrize("options", [{}, {"debug": True}, {"arch": "sm_90a"}, {"arch": "compute_80"}])
def test_ptx_that_is_newer_than_the_driver_is_assembled_and_runs(options):
    major, minor = tenure._core.nvrtc_info()[1]
    if minor == 0 or major < 13:
        pytest.skip("needs a compiler that is newer than the first driver of its major version")
    script = f"""
        import tenure
        from compiling import STORE, code_of
        from support import host
        tenure.Device().set_current()
        stream, out = tenure.Device().create_stream(), tenure.LegacyPinnedMemoryResource().allocate(4)
        code = code_of("__constant__ int two = 2;" + STORE.replace("VALUE", "two * x"), "ptx", **{options})
        tenure.launch(stream, tenure.LaunchConfig(grid=1, block=1), code.get_kernel("store"), out, 21)
        stream.sync()
        assert (host(out)[0], code.code_type, code.get_global("two").size) == (42, "ptx", 4)
    """
    result = run_python(script, TENURE_SIM_DRIVER_VERSION=str(major * 1000))
    assert result.returncode == 0, result.stderr


@pytest.mark.sim
def test_an_older_driver_takes_ptx_up_to_its_own_version():
    script = """
        import pytest, tenure
        from compiling import DOUBLE, code_of, with_version
        ptx = code_of(DOUBLE, "ptx").code
        load = lambda version: tenure.ObjectCode.from_ptx(with_version(ptx, version)).handle
        assert load(b"8.7")
        with pytest.raises(tenure.CUDAError, match=r"PTX 8.8.*CUDA 12.8"):
            load(b"8.8")
    """
    result = run_python(script, TENURE_SIM_DRIVER_VERSION="12080")
    assert result.returncode == 0, result.stderr


def test_a_file_that_cannot_be_read_is_named_on_first_use(rig, tmp_path):
    for path, why in [(tmp_path / "pas là.cubin", "No such file"), (tmp_path, "Is a directory")]:
        code = ObjectCode.from_cubin(path)
        with pytest.raises(CUDAError, match=f"{path.name}': {why}"):
            code.get_kernel("store")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"module": 3}, TypeError, "module must be bytes or a path, got int"),
        ({"module": None}, TypeError, "module must be"),
        ({"module": "a\0b"}, ValueError, "NUL"),
        ({"module": b"", "name": 3}, TypeError, "name must be a str"),
        ({"module": b"", "symbol_mapping": ["a"]}, TypeError, "symbol_mapping must be a dict"),
        ({"module": b"", "symbol_mapping": {"a": 1}}, TypeError, "a value of symbol_mapping"),
    ],
)
def test_wrong_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ObjectCode.from_cubin(**arguments)


def test_there_is_no_plain_constructor():
    with pytest.raises(RuntimeError, match="from_"):
        ObjectCode()


def test_the_error_for_ptx_with_a_nul_names_its_line(rig):
    ptx = code_of(DOUBLE, "ptx").code
    line = ptx[: ptx.index(b"ret;")].count(b"\n") + 1
    with pytest.raises(tenure.CUDAError, match=f"NUL character in line {line}\\b"):
        tenure.ObjectCode.from_ptx(ptx.replace(b"ret;", b"\0ret;")).get_kernel("store")
