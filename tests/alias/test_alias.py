"""`import cuda.core` as Tenure. The alias lasts as long as its process, so each test has its own."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

from support import ON_SIMULATOR, run_python
from tenure import _alias

needs_cuda_core = pytest.mark.skipif(importlib.util.find_spec("cuda.core") is None, reason="needs cuda-core")


def check(script):
    done = run_python("import pytest, tenure\n" + textwrap.dedent(script))
    assert (done.returncode, done.stderr) == (0, "")


def run_aliased(folder, script, **environment):
    (folder / "script.py").write_text(textwrap.dedent(script))
    command = [
        sys.executable,
        "-m",
        "tenure",
        "run",
        "--as-cuda-core",
        *["--sim"] * ON_SIMULATOR,
        "script.py",
    ]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_every_way_to_import_it_gives_tenure():
    check("""
        import importlib, sys
        tenure.install_as_cuda_core()
        tenure.install_as_cuda_core()
        import cuda.core.experimental.utils, cuda.pathfinder
        from cuda import core
        from cuda.core import *
        from cuda.core._memory._buffer import Buffer as PrivateBuffer
        from cuda.core._stream import IsStreamType, default_stream
        from cuda.core.experimental._utils.cuda_utils import CUDAError as OldError

        assert Buffer is PrivateBuffer is tenure.Buffer and OldError is tenure.CUDAError
        assert default_stream() is tenure.LEGACY_DEFAULT_STREAM
        assert core.__version__ == core.experimental.__version__ == "1.3.1" != tenure.__version__
        for root in ("cuda.core", "cuda.core.experimental"):
            for part in ("", *(f".{name}" for name in tenure._SUBMODULES)):
                ours, theirs = importlib.import_module("tenure" + part), importlib.import_module(root + part)
                assert all(getattr(theirs, name) is getattr(ours, name) for name in ours.__all__)
                assert set(ours.__all__) <= set(dir(theirs))
        assert core.system.get_num_devices() == len(Device.get_all_devices())
        assert not [module for module in sys.modules.values() if "cuda/core" in repr(module)]
    """)


def test_what_is_left_out_is_not_found_in_an_installed_cuda_core():
    check("""
        tenure.install_as_cuda_core()
        for name in ("cu13", "system._device"):
            with pytest.raises(ModuleNotFoundError, match=name):
                __import__(f"cuda.core.{name}")
        import cuda.core
        with pytest.raises(AttributeError, match="which is Tenure here, has no attribute 'build_hooks'"):
            cuda.core.build_hooks
        assert not hasattr(tenure, "handle_return") and "_utils" not in dir(tenure)
    """)


@needs_cuda_core
def test_it_is_refused_once_the_real_one_is_imported():
    check("""
        import cuda.core
        with pytest.raises(RuntimeError, match="imported already.*tenure run --as-cuda-core"):
            tenure.install_as_cuda_core()
        from cuda.core.utils import StridedMemoryView
        assert StridedMemoryView is not tenure.utils.StridedMemoryView
        assert type(tenure.Device(0).create_stream().handle) is int
    """)


@needs_cuda_core
def test_handles_and_errors_are_those_that_clients_of_the_bindings_expect(tmp_path):
    script = """
        import pytest
        from cuda.core import Device, Stream
        from cuda.core._utils.cuda_utils import CUDAError, NVRTCError, driver, handle_return, nvrtc

        Device(0).set_current()
        stream = Device(0).create_stream()
        buffer = Device(0).allocate(4, stream=stream)
        assert handle_return(driver.cuCtxGetCurrent()) == Device(0).context.handle
        assert isinstance(stream.handle, driver.CUstream) and Stream.from_handle(stream.handle) == stream
        assert handle_return(driver.cuMemsetD8Async(buffer.handle, 0, 4, stream.handle)) is None
        assert len(handle_return(driver.cuMemGetInfo())) == 2
        with pytest.raises(CUDAError, match="CUDA_ERROR_INVALID_DEVICE: .+"):
            handle_return(driver.cuDeviceGet(99))
        program = handle_return(nvrtc.nvrtcCreateProgram(b"wrong;", b"wrong.cu", 0, [], []))
        with pytest.raises(NVRTCError, match=r"NVRTC_ERROR_COMPILATION\\nwrong.cu"):
            handle_return(nvrtc.nvrtcCompileProgram(program, 0, []), program)
        with pytest.raises(RuntimeError, match="expected a status"):
            handle_return((0, 1))
    """
    run_aliased(tmp_path, script)


@needs_cuda_core
def test_code_whose_handle_a_client_has_read_is_the_clients_to_unload(tmp_path):
    script = """
        import gc, tenure
        from cuda.core import Device, Program
        from cuda.core._utils.cuda_utils import driver, handle_return

        Device(0).set_current()
        handle = Program("__device__ int x;", "c++").compile("cubin").handle
        gc.collect()
        tenure.drain()
        print(handle_return(driver.cuLibraryGetGlobal(handle, b"x"))[1])
        handle_return(driver.cuLibraryUnload(handle))
    """
    assert run_aliased(tmp_path, script) == "4\n"


def test_child_processes_have_it_too_and_pay_nothing_unless_they_use_it(tmp_path):
    script = """
        import multiprocessing, subprocess, sys

        def where(options):
            import cuda.core
            return f"{cuda.core.Device.__module__} {type(options) is cuda.core.StreamOptions}"

        if __name__ == "__main__":
            from cuda.core import StreamOptions
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(where, [StreamOptions()]), flush=True)
            child = "import sys, cuda.pathfinder; print('tenure' in sys.modules)"
            child += "; from cuda.core.experimental import Device; print(Device.__module__)"
            subprocess.run([sys.executable, "-c", child], check=True, cwd="/")
    """
    assert run_aliased(tmp_path, script).split() == ["cuda.core", "True", "False", "cuda.core"]


def test_its_folder_goes_on_the_path_once(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "mine")
    once = _alias.environment()["PYTHONPATH"]
    monkeypatch.setenv("PYTHONPATH", once)
    assert _alias.environment()["PYTHONPATH"] == once
    folder, *others = once.split(os.pathsep)
    assert others == [os.path.join(folder, "alias"), "mine"]


PICKLED = """
    import copy, pickle
    from {root} import CUDAError, Device, Host, LaunchConfig, LegacyPinnedMemoryResource, StreamOptions
    from {root}.typing import GraphMemoryType

    values = [Device(0), Host(), Host.numa_current(), LaunchConfig(grid=2, block=3), GraphMemoryType.HOST]
    values += [StreamOptions(priority=-1)]
    others = [LegacyPinnedMemoryResource(), CUDAError("text", 1, "cuInit")]
"""
DUMP = """
    assert [copy.deepcopy(value) for value in values] == values
    every = [pickle.dumps((values, others), protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    assert not any(b"cuda.core" in data for data in every)
    with open({path!r}, "wb") as file:
        pickle.dump(every, file)
"""
LOAD = """
    with open({path!r}, "rb") as file:
        for loaded, (resource, error) in map(pickle.loads, pickle.load(file)):
            assert loaded == values and type(resource) is LegacyPinnedMemoryResource
            assert (type(error), str(error), error.code) == (CUDAError, "text", 1)
"""


@pytest.mark.parametrize("writer", ["tenure", "cuda.core"])
def test_pickles_load_with_and_without_the_alias_whichever_made_them(tmp_path, writer):
    for root, action in [(writer, DUMP), ("tenure", LOAD), ("cuda.core", LOAD)]:
        start = "    tenure.install_as_cuda_core()" if root == "cuda.core" else ""
        check((start + PICKLED + action).format(root=root, path=str(tmp_path / "pickles")))


def test_cuda_cores_pickle_of_a_device_loads():
    check("""
        import pickle
        tenure.install_as_cuda_core()
        device = tenure.Device(0)
        lines = ["ccuda.core._device", "_device_from_uuid", f"(V{device.uuid}", "tR."]
        assert pickle.loads(chr(10).join(lines).encode()) is device
    """)


def test_classes_say_that_they_are_of_cuda_core_and_are_found_there():
    check("""
        import pickle
        tenure.install_as_cuda_core()
        from cuda.core import Device, EventOptions, graph

        kinds = [type(Device(0).create_stream()), EventOptions, graph.KernelNode]
        assert [kind.__module__ for kind in kinds] == ["cuda.core", "cuda.core", "cuda.core.graph"]
        assert pickle.loads(pickle.dumps(kinds)) == kinds
    """)


def test_the_distributions_version_is_that_of_the_api_before_and_after_the_import(tmp_path):
    script = """
        from importlib import metadata

        def describe():
            print(metadata.version("cuda_core"), metadata.metadata("cuda-core")["Summary"])

        describe()
        import cuda.core
        describe()
        assert "Tenure" not in [found.metadata.get("Summary") for found in metadata.distributions()]
    """
    assert run_aliased(tmp_path, script).split() == [_alias.modules.API_VERSION, "Tenure"] * 2


def test_the_private_dlpack_module_exports_buffers_and_their_likes():
    check("""
        import types
        tenure.install_as_cuda_core()
        from cuda.core._dlpack import DLDeviceType, classify_dl_device, make_py_capsule

        device = tenure.Device(0)
        device.set_current()
        buffer = device.allocate(64, stream=device.default_stream)
        for source in (buffer, types.SimpleNamespace(handle=buffer.handle, size=64)):
            assert classify_dl_device(source) == (DLDeviceType.kDLCUDA, 0)
            for versioned in (False, True):
                capsule = make_py_capsule(source, versioned)
                assert ("versioned" in repr(capsule)) == versioned
                producer = types.SimpleNamespace(
                    __dlpack__=lambda **_: capsule, __dlpack_device__=buffer.__dlpack_device__
                )
                view = tenure.utils.StridedMemoryView.from_dlpack(producer, -1)
                assert (view.ptr, view.shape) == (buffer.handle, (64,))
    """)


def test_an_imported_event_has_no_device_and_no_context(tmp_path):
    script = """
        import multiprocessing
        from cuda.core import Device

        def place_of(event):
            return event.device, event.context

        if __name__ == "__main__":
            Device(0).set_current()
            event = Device(0).create_stream().record(options={"ipc_enabled": True})
            assert place_of(event) == (Device(0), Device(0).context)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*pool.apply(place_of, [event]))
    """
    assert run_aliased(tmp_path, script) == "None None\n"
