"""OpenGL's buffers: on a GPU through EGL, where there is one, and on the simulator through its stand-in."""

import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import opengl
import tenure
from kinds import ForeignStream
from outside import call, cuda_warnings, foreign_capture, on_threads
from support import N, run_python, settle
from tenure import GraphicsResource
from tenure.testing import count_calls, fail
from tenure.utils import StridedMemoryView


@pytest.fixture
def gl(rig):
    try:
        context = opengl.context()
    except opengl.UnavailableError as error:
        pytest.skip(f"needs EGL: {error}")
    context.make_current()
    return context


@pytest.fixture
def name(gl):
    return gl.buffer([3] * N)


@pytest.fixture
def resource(rig, name):
    with GraphicsResource.from_gl_buffer(name) as resource:
        # The driver's first mapping may wait for the device, so it must not come behind a gate.
        resource.map(stream=rig.a).close()
        settle()
        yield resource
        rig.open()


def registrations():
    return [info.state for info in tenure.report() if info.kind == "GraphicsResource"]


@pytest.mark.gpu
def test_nvidias_opengl_and_a_kernel_take_turns_with_a_buffer(rig, gl, name, resource):
    assert b"NVIDIA" in gl.call("glGetString", 0x1F00, result=ctypes.c_char_p)
    for frame in range(20):
        with resource.map(stream=rig.a) as buffer:
            rig.launch(rig.a, "fill", buffer, frame)
        assert set(gl.read(name, N)) == {frame}


def test_a_mapped_buffer_is_opengls_memory(rig, gl, name, resource):
    assert resource.handle == resource.resource_handle != 0
    assert not resource.is_mapped
    with resource.map(stream=rig.a) as buffer:
        assert resource.is_mapped
        assert "mapped" in repr(resource)
        assert (buffer.size, buffer.device_id, buffer.memory_resource) == (4 * N, 0, None)
        assert (buffer.is_device_accessible, buffer.is_host_accessible) == (True, False)
        assert rig.read(buffer) == {3}
        rig.launch(rig.a, "fill", buffer, 4)
    assert not resource.is_mapped
    assert set(gl.read(name, N)) == {4}


def in_a_graph(rig, buffer):
    definition = tenure.graph.GraphDefinition()
    definition.launch(rig.config, rig.kernel("fill"), buffer, 5)
    graph = definition.instantiate()
    graph.upload(rig.b)
    rig.b.sync()
    return lambda: graph.launch(rig.b)


def by_another_library(rig, buffer):
    def queue():
        call("cuMemsetD32Async", buffer.address_on(rig.b), 5, N, rig.b.handle)

    return queue


def through(wrap):
    """The work is given another object over the same memory, which is dropped at once."""
    return lambda rig, buffer: lambda: rig.launch(rig.b, "fill", wrap(buffer), 5)


def as_foreign_array(buffer):
    interface = {"version": 3, "shape": (N,), "typestr": "<i4", "data": (buffer.handle, False)}
    return type("Array", (), {"__cuda_array_interface__": interface, "base": buffer})()


def in_a_graph_through_a_wrapper(rig, buffer):
    return in_a_graph(rig, tenure.Buffer.from_handle(buffer.handle, buffer.size, owner=buffer))


USES = {
    "a launch": lambda rig, buffer: lambda: rig.launch(rig.b, "fill", buffer, 5),
    "a slice": lambda rig, buffer: lambda: rig.launch(rig.b, "fill", buffer[:], 5),
    "an address": lambda rig, buffer: lambda: rig.launch(rig.b, "fill", buffer.handle, 5),
    "a graph": in_a_graph,
    "another library": by_another_library,
    "a wrapper": through(lambda buffer: tenure.Buffer.from_handle(buffer.handle, buffer.size)),
    "another library's array": through(as_foreign_array),
    "a graph with a wrapper": in_a_graph_through_a_wrapper,
}
ENDINGS = {
    "unmap": lambda rig, resource, buffer: resource.unmap(),
    "unmap elsewhere": lambda rig, resource, buffer: resource.unmap(stream=rig.device.create_stream()),
    "close the buffer": lambda rig, resource, buffer: buffer.close(),
    "close the resource": lambda rig, resource, buffer: resource.close(),
    "close it elsewhere": lambda rig, resource, buffer: resource.close(rig.b),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("use", USES)
def test_opengl_follows_the_work_of_every_stream(rig, gl, name, resource, use, ending):
    buffer = resource.map(stream=rig.a)
    buffer.fill(ctypes.c_int(1), stream=rig.a)
    rig.a.sync()
    queue = USES[use](rig, buffer)
    gate = tenure.testing.Gate(timeout=0.03)
    gate.shut(rig.b)
    queue()
    ENDINGS[ending](rig, resource, buffer)
    assert (buffer.is_closed, resource.is_mapped) == (True, False)
    assert set(gl.read(name, N)) == {5}


@pytest.mark.sim
@pytest.mark.parametrize("ending", ENDINGS)
def test_unmapping_does_not_hold_up_the_host(rig, resource, ending):
    buffer = resource.map(stream=rig.a)
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", buffer.handle, 5)
    held = rig.b.record()
    ENDINGS[ending](rig, resource, buffer)
    assert not held.is_done


@pytest.mark.sim
@pytest.mark.parametrize("part", [lambda buffer: buffer, lambda buffer: buffer[:]], ids=["whole", "slice"])
def test_a_launch_that_races_with_the_unmap_is_refused_or_followed(rig, resource, part):
    config, kernel = tenure.LaunchConfig(grid=1, block=1), rig.kernel("fill")

    def launch_until_closed(memory, started):
        while True:
            tenure.launch(rig.b, config, kernel, memory, 6)
            started.set()

    with ThreadPoolExecutor(1) as pool:
        for _ in range(50):
            started = threading.Event()
            launching = pool.submit(launch_until_closed, part(resource.map(stream=rig.a)), started)
            started.wait(20)
            resource.unmap()
            with pytest.raises(RuntimeError, match="closed"):
                launching.result()
            # The simulator faults here if a kernel has followed the unmap.
            rig.device.sync()


def test_opengl_follows_work_that_is_only_presumed_to_have_the_address(rig, gl, name, resource):
    with resource.map(stream=rig.a) as buffer:
        buffer.fill(ctypes.c_int(1), stream=rig.a)
        rig.a.sync()
        gate = tenure.testing.Gate(timeout=0.03)
        gate.shut(rig.b)
        call("cuMemsetD32Async", buffer.handle, 6, N, rig.b.handle)
    assert set(gl.read(name, N)) == {6}


@pytest.mark.parametrize(
    "stream_of",
    [
        ForeignStream,
        lambda stream: tenure.Stream.from_handle(stream.handle),
        lambda stream: tenure.PER_THREAD_DEFAULT_STREAM,
        lambda stream: tenure.LEGACY_DEFAULT_STREAM,
    ],
)
def test_it_can_be_mapped_on_any_kind_of_stream(rig, gl, name, resource, stream_of):
    stream = stream_of(rig.b)
    with resource.map(stream=stream) as buffer:
        rig.launch(stream, "fill", buffer, 7)
    assert set(gl.read(name, N)) == {7}


def test_a_mapped_buffer_keeps_its_resource(rig, gl, name):
    buffer = GraphicsResource.from_gl_buffer(name).map(stream=rig.a)
    assert settle() == []
    assert len(registrations()) == 1
    rig.launch(rig.a, "fill", buffer, 8)
    del buffer
    assert (settle(), registrations()) == ([], [])
    assert set(gl.read(name, N)) == {8}


def test_a_resource_stays_mapped_when_its_buffer_is_dropped(rig, gl, name, resource):
    address = resource.map(stream=rig.a).handle
    gc.collect()
    assert resource.is_mapped
    rig.launch(rig.a, "fill", address, 9)
    resource.unmap()
    assert set(gl.read(name, N)) == {9}


def test_slices_and_views_end_with_their_mapping(rig, resource):
    with resource.map(stream=rig.a) as buffer:
        slices = [buffer[:][index:] for index in range(20)]
        view = StridedMemoryView.from_buffer(buffer, shape=(N,), dtype="int32")
    with resource.map(stream=rig.a):
        assert all(part.is_closed for part in slices)
        for stale in buffer, slices[0], view:
            with pytest.raises(RuntimeError, match="closed"):
                rig.launch(rig.a, "fill", stale, 1)


def test_with_a_stream_a_block_registers_and_maps_at_once(rig, gl, name):
    resource = GraphicsResource.from_gl_buffer(name, flags=("none", "write_discard"), stream=rig.a)
    with resource as buffer:
        rig.launch(rig.a, "fill", buffer, 10)
    assert (resource.is_closed, resource.handle, buffer.is_closed) == (True, 0, True)
    assert "closed" in repr(resource)
    assert set(gl.read(name, N)) == {10}


def test_an_image_registers_but_has_no_address(rig, gl):
    with GraphicsResource.from_gl_image(gl.texture(), opengl.TEXTURE_2D, flags="surface_load_store") as image:
        with pytest.raises(tenure.CUDAError, match=r"NOT_MAPPED_AS_POINTER.*OpenGL image"):
            image.map(stream=rig.a)
        assert image.handle != 0
        assert not image.is_mapped


@pytest.mark.parametrize("close", [False, True], ids=["drop", "close"])
def test_the_release_waits_for_a_thread_with_the_context(rig, gl, name, close):
    held = [GraphicsResource.from_gl_buffer(name)]
    held.append(held[0].map(stream=rig.a))
    rig.launch(rig.a, "fill", held[1], 11)

    def let_go():
        for made in held if close else []:
            made.close()
        held.clear()
        gc.collect()  # Free-threaded Python would leave the drops to the thread that made the objects.
        return unreleased()

    def unreleased():
        return sorted(info.kind for info in tenure.drain())

    with cuda_warnings() as seen:
        assert on_threads(let_go) == [["Buffer", "GraphicsResource"]]
        with gl.not_current():
            assert unreleased() == ["Buffer", "GraphicsResource"]
        rig.a.sync()
        assert set(gl.read(name, N)) == {11}
        rig.device.sync()
    assert (registrations(), seen) == ([], [])


def test_a_drop_leaves_the_unregistering_that_would_stall_to_the_next_registration(rig, name):
    dropped = GraphicsResource.from_gl_buffer(name)
    rig.shut(rig.b)
    held = rig.b.record()
    del dropped
    assert not held.is_done
    rig.open()
    with GraphicsResource.from_gl_buffer(name):
        assert len(registrations()) == 1


@pytest.mark.parametrize("finish", ["unmap", "map"])
def test_a_buffer_that_was_closed_without_the_context_is_unmapped_later(rig, gl, name, resource, finish):
    buffer = resource.map(stream=rig.a)
    rig.launch(rig.a, "fill", buffer, 12)
    on_threads(buffer.close)
    assert (buffer.is_closed, resource.is_mapped) == (True, True)
    resource.unmap() if finish == "unmap" else resource.map(stream=rig.b).close()
    assert set(gl.read(name, N)) == {12}


@pytest.mark.parametrize("where", ["on another thread", "in a callback"])
def test_a_close_that_names_a_stream_needs_no_context_either(rig, gl, name, resource, where):
    buffer = resource.map(stream=rig.a)
    rig.launch(rig.a, "fill", buffer, 13)
    with cuda_warnings() as seen:
        if where == "in a callback":
            rig.a.callback(lambda: resource.close(rig.b))
        else:
            on_threads(lambda: resource.close(rig.b))
        rig.a.sync()
        assert (resource.is_closed, buffer.is_closed, settle(), seen) == (True, True, [], [])
    assert set(gl.read(name, N)) == {13}


@pytest.mark.sim
def test_a_close_that_refuses_its_stream_still_unmaps(rig, gl, name, resource):
    buffer = resource.map(stream=rig.a)
    with foreign_capture(rig.b), pytest.raises(RuntimeError, match="capturing"):
        resource.close(rig.b)
    assert (resource.is_closed, buffer.is_closed) == (True, True)
    assert set(gl.read(name, N)) == {3}


def test_without_a_context_calls_say_so_and_change_nothing(rig, gl, name, resource):
    with gl.not_current():
        with pytest.raises(tenure.CUDAError, match="needs a current OpenGL context"):
            GraphicsResource.from_gl_buffer(name)
        with pytest.raises(tenure.CUDAError, match="current on this thread"):
            resource.map(stream=rig.a)
    with resource.map(stream=rig.a) as buffer:
        with gl.not_current(), pytest.raises(tenure.CUDAError, match="current on this thread"):
            resource.unmap()
        assert rig.read(buffer) == {3}


def test_a_capture_refuses_both_and_survives(rig, resource):
    with foreign_capture(rig.b), pytest.raises(RuntimeError, match="capturing"):
        resource.map(stream=rig.b)
    with resource.map(stream=rig.a) as buffer:
        with foreign_capture(rig.b), pytest.raises(RuntimeError, match="capturing"):
            resource.unmap(stream=rig.b)
        assert rig.read(buffer) == {3}


def test_a_failed_unmap_can_be_repeated(rig, gl, name, resource):
    buffer = resource.map(stream=rig.a)
    with fail("cuGraphicsUnmapResources"), pytest.raises(tenure.CUDAError, match="cuGraphicsUnmapResources"):
        buffer.close()
    assert (buffer.is_closed, resource.is_mapped) == (True, True)
    resource.unmap()
    assert set(gl.read(name, N)) == {3}


def test_calls_in_the_wrong_state_are_refused(rig, resource):
    with pytest.raises(RuntimeError, match="not mapped"):
        resource.unmap()
    resource.map(stream=rig.a)
    with pytest.raises(RuntimeError, match="already mapped"):
        resource.map(stream=rig.a)
    resource.close()
    for action in resource.unmap, lambda: resource.map(stream=rig.a):
        with pytest.raises(RuntimeError, match="closed"):
            action()
    with count_calls() as calls:
        resource.close(rig.a)
    assert not calls


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"flags": "fast"}, ValueError, "flag 'fast'; give 'none'"),
        ({"flags": ["read_only", 1]}, ValueError, "flag 1"),
        ({"flags": 1}, TypeError, "flags must be"),
        ({"flags": ["read_only", "write_discard"]}, tenure.CUDAError, "with these arguments"),
        ({"stream": 5}, TypeError, "stream"),
        ({"gl_buffer": -1}, OverflowError, "gl_buffer"),
        ({"gl_buffer": 1 << 32}, OverflowError, "32 bits"),
        ({"gl_buffer": "1"}, TypeError, "gl_buffer"),
        ({"gl_buffer": 987654}, tenure.CUDAError, "OpenGL buffer 987654 does not exist"),
    ],
)
def test_bad_arguments_are_named(name, arguments, error, text):
    with pytest.raises(error, match=text):
        GraphicsResource.from_gl_buffer(**{"gl_buffer": name, **arguments})
    assert registrations() == []


def test_exit_is_quiet_after_the_context_has_gone(gl):
    result = run_python("""
        import opengl, tenure
        from support import Rig

        rig, gl = Rig(), opengl.context()
        kept, dropped = (tenure.GraphicsResource.from_gl_buffer(gl.buffer([0] * 256)) for _ in range(2))
        rig.launch(rig.a, "fill", kept.map(stream=rig.a), 1)
        gl.make_current(False)
        del dropped
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
