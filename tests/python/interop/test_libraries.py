"""PyTorch, CuPy, JAX and NCCL themselves.

A library loads and compiles its kernels at first use, which waits for the whole device. So each scenario runs
once with its gates open, and then with them shut.
"""

import ctypes
import importlib.util
import threading
import weakref
from pathlib import Path

import numpy
import pytest

import tenure
from graphs import captured, defined, run
from libraries import CuPy, Jax, Torch, load
from support import N, settle
from tenure.testing import count_calls
from tenure.utils import StridedMemoryView

pytestmark = [
    pytest.mark.filterwarnings("ignore", "error::tenure.CUDAWarning"),
    pytest.mark.usefixtures("keep_collections_quick"),
]
gpu = pytest.mark.gpu


WITH_STREAMS = [(library, kind) for library in (Torch, CuPy) for kind in ("default", "theirs", "ours")]
every_library = pytest.mark.parametrize(("library", "kind"), [*WITH_STREAMS, (Jax, "hidden")])


def twice(rig):
    """Yields what shuts a stream's gate, which the first time does nothing."""
    for shut in (lambda stream: None, rig.shut):
        yield shut
        rig.open()
        rig.device.sync()


@gpu
@every_library
def test_data_goes_there_and_back_in_order_and_without_a_copy(rig, library, kind):
    library = library()
    with library.on(kind, rig.b):
        for shut in twice(rig):
            buffer = rig.filled(1)
            shut(rig.a)
            rig.launch(rig.a, "fill", buffer, 7)
            theirs = library.from_dlpack(buffer.view("int32"))
            plus_one = theirs + 1
            rig.launch(rig.b, "copy", rig.result, plus_one)
            rig.open()
            rig.b.sync()
            assert rig.results() == {8}
            assert library.address(theirs) == buffer.handle
            assert StridedMemoryView.from_any_interface(plus_one, -1).ptr == library.address(plus_one)
            rig.launch(rig.b, "fill", rig.result, 0)


@gpu
@every_library
def test_their_array_may_be_dropped_under_our_kernel(rig, library, kind):
    library = library()
    with library.on(kind, rig.b):
        for value, shut in enumerate(twice(rig)):
            array = library.full(value)
            shut(rig.b)
            rig.launch(rig.b, "copy", rig.result, array)
            del array
            others = [library.full(9) for _ in range(4)]
            rig.open()
            rig.device.sync()
            assert rig.results() == {value}
            assert set(others[0].tolist()) == {9}


@gpu
@pytest.mark.parametrize(("library", "kind"), WITH_STREAMS)
def test_a_kernel_runs_on_their_stream_between_their_operations(rig, library, kind):
    library = library()
    with library.on(kind, rig.b) as stream:
        for shut in twice(rig):
            shut(stream)
            source, target = library.full(7), library.full(0)
            rig.launch(stream, "copy", target, source)
            del source
            total = target + library.full(9)
            rig.open()
            assert set(total.tolist()) == {16}


@gpu
@every_library
@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_either_side_may_drop_exported_memory_first(rig, library, kind, first):
    library = library()
    with library.on(kind, rig.b):
        buffer, owner = rig.owned(7)
        theirs = library.from_dlpack(buffer.view("int32", (16, -1)))
        if first == "ours":
            buffer.close()
            settle()
            assert theirs.tolist() == [[7] * 16] * 16
        del theirs
        settle()
        if first == "theirs":
            assert rig.read(buffer) == {7}
            buffer.close()
    rig.device.sync()
    settle()
    # JAX gives a tensor back in its own time.
    assert owner() is None or kind == "hidden"


@gpu
@pytest.mark.parametrize(("library", "kind"), WITH_STREAMS)
def test_our_memory_may_be_dropped_under_their_kernel(rig, library, kind):
    library = library()
    with library.on(kind, rig.b) as stream:
        for gated, shut in enumerate(twice(rig)):
            buffer, owner = rig.owned(7)
            theirs = library.from_dlpack(buffer.view("int32"))
            shut(stream)
            plus_one = theirs + 1
            del buffer, theirs
            assert owner() is not None or not gated
            rig.open()
            assert set(plus_one.tolist()) == {8}
    settle()
    assert owner() is None


@gpu
def test_the_cuda_array_interface_works_both_ways(rig):
    torch, cupy = load("torch"), load("cupy")
    buffer = rig.filled(7)
    view = buffer.view("int32")
    array = cupy.asarray(view)
    rig.a.sync()
    tensor = torch.as_tensor(view, device="cuda")
    assert tensor.data_ptr() == array.data.ptr == buffer.handle
    del buffer, view
    settle()
    assert set(tensor.tolist()) == set(array.tolist()) == {7}
    only_interface = type("Array", (), {"__cuda_array_interface__": array.__cuda_array_interface__})()
    array += 1
    assert rig.read(only_interface) == {8}


@gpu
@pytest.mark.parametrize("kind", ["default", "theirs"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_tensors_on_torchs_stream_cost_one_launch_and_are_not_held(rig, kind, wrapped):
    library = Torch()
    with library.on(kind, None) as stream:
        given = rig.device.create_stream(stream) if wrapped else stream
        source, target = library.full(7), library.full(0)
        rig.launch(given, "copy", target, source)
        with count_calls() as calls:
            rig.launch(given, "copy", target, source)
        alive = weakref.ref(source)
        del source
        assert alive() is None
        assert set(target.tolist()) == {7}
    assert calls.pop("cuLaunchKernelEx") == 1
    assert set(calls) <= {"cuCtxGetCurrent", "cuCtxGetId", "cuStreamIsCapturing"}


@gpu
@pytest.mark.parametrize("library", [Torch, CuPy])
def test_their_graph_captures_our_launch_and_keeps_what_it_uses(rig, library):
    library = library()
    (buffer, owner), target = rig.owned(7), library.full(0)
    rig.device.sync()
    replay = library.capture(lambda stream, source=buffer: rig.launch(stream, "copy", target, source))
    del buffer
    settle()
    assert owner() is not None
    replay()
    rig.device.sync()
    assert set(target.tolist()) == {7}
    # The driver lets go on a thread of its own, a little after the graph is gone.
    released = threading.Event()
    weakref.finalize(owner(), released.set)
    del replay
    assert released.wait(20)


@gpu
@pytest.mark.parametrize("kind", [Torch, CuPy])
@pytest.mark.parametrize("capture", [False, True])
def test_our_graph_keeps_an_array_from_its_librarys_allocator(rig, kind, capture):
    library = kind()
    array = library.full(7)
    address = library.address(array)
    rig.device.sync()
    graph = captured(rig, array).complete() if capture else defined(rig, array).instantiate()
    del array
    others = [library.full(9) for _ in range(8)]
    rig.device.sync()
    assert address not in map(library.address, others)
    assert run(rig, graph) == {7}


@gpu
def test_torchs_kinds_of_tensor_are_taken_or_refused(rig):
    torch = load("torch")
    stream = torch.cuda.current_stream()
    weights = torch.nn.Parameter(torch.ones(16, 16, device="cuda"))
    for tensor in (weights, weights.T):
        rig.launch(stream, "scale", tensor, 2.0)
    assert set(weights.flatten().tolist()) == {4.0}
    with pytest.raises(ValueError, match="not dense"):
        rig.launch(stream, "scale", weights[:, ::2], 2.0)
    with pytest.raises(ValueError, match="resolve_conj"):
        rig.launch(stream, "scale", torch.ones(N, dtype=torch.complex64, device="cuda").conj(), 2.0)
    assert rig.read(torch.full((N,), 5, dtype=torch.int32).pin_memory()) == {5}
    assert torch.from_dlpack(rig.filled(0).view(torch.bfloat16)).dtype == torch.bfloat16


def test_torchs_host_tensors_go_through_its_exchange_api(rig):
    torch = load("torch")
    tensor = torch.arange(N, dtype=torch.float32, requires_grad=True)  # Which __dlpack__ refuses.
    rig.result.copy_from(tensor, stream=rig.a)
    rig.a.sync()
    theirs = torch.from_dlpack(rig.result.view(torch.float32))
    assert (theirs.data_ptr(), theirs.tolist()) == (rig.result.handle, list(range(N)))
    view = StridedMemoryView.from_any_interface(tensor.view(4, -1).T, -1)
    assert (view.ptr, view.shape, view.strides) == (tensor.data_ptr(), (64, 4), (1, 64))
    assert view.dtype == numpy.float32
    with pytest.raises(TypeError, match=r"a host array \(torch.Tensor\)"):
        rig.launch(rig.a, "scale", tensor, 2.0)
    with pytest.raises(ValueError, match="resolve_conj"):
        rig.result.copy_from(torch.ones(N // 2, dtype=torch.complex64).conj(), stream=rig.a)


@pytest.fixture
def nccl(monkeypatch):
    """Calls a function of NCCL's."""
    wheel = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nccl")
    if not wheel:
        pytest.skip("needs the package nvidia-nccl-cu13")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    library = ctypes.CDLL(str(Path(next(iter(wheel.submodule_search_locations)), "lib", "libnccl.so.2")))

    def call(name, *arguments):
        assert getattr(library, name)(*arguments) == 0, name

    return call


@gpu
def test_nccl_runs_a_collective_on_our_buffers_and_stream(rig, nccl):
    communicator, int32, add = ctypes.c_void_p(), 2, 0
    nccl("ncclCommInitAll", ctypes.byref(communicator), 1, (ctypes.c_int * 1)(0))
    for gated, shut in enumerate(twice(rig)):
        total = rig.filled(0)
        part, owner = rig.owned(7 + gated)
        shut(rig.b)
        send, receive, stream = (ctypes.c_void_p(ours.handle) for ours in (part, total, rig.b))
        nccl("ncclAllReduce", send, receive, ctypes.c_size_t(N), int32, add, communicator, stream)
        total.copy_to(rig.result, stream=rig.b)
        del part, total
        assert owner() is not None or not gated
        rig.open()
        rig.b.sync()
        assert owner() is None
        assert rig.results() == {7 + gated}
    nccl("ncclCommDestroy", communicator)


@gpu
def test_torch_works_on_a_stream_of_ours_while_it_is_its_current_one(rig):
    library = Torch()
    with library.on("ours", rig.b), count_calls() as calls:
        tenure.launch(rig.b, rig.config, rig.kernel("copy"), rig.result, library.full(7))
    rig.b.sync()
    assert rig.results() == {7}
    assert calls["cuEventRecord"] == 0
