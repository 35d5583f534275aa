"""Every kind of resource and every feature, for the tests that hold them all to the same contract.

A row of KINDS is closed, dropped, failed, forked, reset and left alive at exit. Those and the rows of
FEATURES are also run with each of their driver calls failing in turn.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import numpy

import opengl
import tenure
from support import ON_SIMULATOR, N, Owner, compiled
from tenure.texture import MipmappedArrayOptions, OpaqueArrayOptions, ResourceDescriptor, TextureObjectOptions


@dataclass
class Kind:
    make: Callable  # From a rig. It may wait, and leaves the object as the only holder of what it needs.
    use: Callable  # From a rig and the object. It never waits, and its work is on or behind stream b.
    release: str | None = None  # The driver function that gives it back.
    parks: bool = False  # Whether that work puts the release off.


class ForeignStream:
    def __init__(self, stream):
        self.stream = stream

    def __cuda_stream__(self):
        return 0, self.stream.handle


class UsersResource(tenure.MemoryResource):
    """Lends out the blocks of another resource."""

    def __init__(self, upstream):
        self.upstream, self.lent = upstream, {}

    def allocate(self, size, *, stream):
        block = self.upstream.allocate(size, stream=stream)
        buffer = tenure.Buffer.from_handle(block.handle, size, mr=self, stream=stream)
        self.lent[block.handle] = block
        return buffer

    def deallocate(self, ptr, size, *, stream):
        del self.lent[ptr]


def ready(rig, resource):
    """A buffer that any stream may use."""
    buffer = resource.allocate(4 * N, stream=rig.a)
    rig.a.sync()
    return buffer


def imported_virtual(rig):
    resource = tenure.VirtualMemoryResource(0)
    return tenure.Buffer.from_ipc_descriptor(resource, resource.allocate(4 * N).ipc_descriptor, stream=rig.a)


def borrowed(rig):
    memory = ready(rig, rig.device)
    return tenure.Buffer.from_handle(memory.handle, memory.size, owner=Owner(memory))


def pinned_pool():
    return tenure.PinnedMemoryResource({"max_size": 1 << 25})


def shared_pool():
    return tenure.DeviceMemoryResource(0, {"ipc_enabled": True, "max_size": 1 << 25})


def exported(rig):
    buffer = ready(rig, shared_pool())
    assert buffer.ipc_descriptor.size == buffer.size
    return buffer


def green_context(rig):
    (group,), _ = rig.device.resources.sm.split({"count": 16})
    return rig.device.create_context(tenure.ContextOptions(resources=[group]))


def opaque_array(rig):
    return rig.device.create_opaque_array(
        OpaqueArrayOptions((16, 16), "int32", 1, is_surface_load_store=True)
    )


def texture(rig):
    resource = ResourceDescriptor.from_linear(ready(rig, rig.device), format="int32", num_channels=1)
    return rig.device.create_texture_object(resource=resource, options=TextureObjectOptions())


def surface(rig):
    return rig.device.create_surface_object(resource=ResourceDescriptor.from_opaque_array(opaque_array(rig)))


def mapped_buffer(rig):
    gl = opengl.context()
    gl.make_current()
    buffer = tenure.GraphicsResource.from_gl_buffer(gl.buffer([0] * N)).map(stream=rig.a)
    rig.a.sync()
    return buffer


def pass_to_a_kernel(rig, handle):
    rig.launch(rig.b, "ignore", handle)


def loaded_code(rig):
    code = tenure.ObjectCode.from_cubin(compiled().code)
    tenure.launch(rig.a, rig.config, code.get_kernel("fill"), rig.result, 0)
    rig.a.sync()
    return code


def fill(rig, buffer):
    rig.launch(rig.b, "fill", buffer, 1)


def launch_behind_b(rig, stream):
    stream.wait(rig.b)
    rig.launch(stream, "ignore", rig.result)


def allocate_from(rig, resource):
    fill(rig, resource.allocate(4 * N, stream=rig.b))


def definition_of(rig):
    definition = tenure.graph.GraphDefinition()
    definition.launch(rig.config, rig.kernel("fill"), ready(rig, rig.device), 1)
    return definition


def builder_of(rig):
    builder = rig.device.create_graph_builder().begin_building()
    rig.launch(builder, "fill", ready(rig, rig.device), 1)
    return builder.end_building()


KINDS = {
    "context": Kind(lambda rig: rig.device.context, lambda rig, context: rig.device.set_current(context)),
    "stream": Kind(lambda rig: rig.device.create_stream(), launch_behind_b, "cuStreamDestroy", parks=True),
    "wrapped stream": Kind(
        lambda rig: rig.device.create_stream(ForeignStream(rig.device.create_stream())), launch_behind_b
    ),
    "event": Kind(
        lambda rig: rig.device.create_event({"timing_enabled": True}),
        lambda rig, event: rig.b.record(event),
        "cuEventDestroy",
    ),
    "shared event": Kind(
        lambda rig: rig.device.create_event({"ipc_enabled": True}),
        lambda rig, event: rig.b.record(event),
        "cuEventDestroy",
    ),
    "green context": Kind(green_context, lambda rig, context: context.resources.sm, "cuGreenCtxDestroy"),
    "array": Kind(
        opaque_array,
        lambda rig, array: array.copy_from(rig.result, stream=rig.b),
        "cuArrayDestroy",
        parks=True,
    ),
    "mipmapped array": Kind(
        lambda rig: rig.device.create_mipmapped_array(MipmappedArrayOptions((16, 16), "int32", 1, 2)),
        lambda rig, array: array.get_level(0).copy_from(rig.result, stream=rig.b),
        "cuMipmappedArrayDestroy",
        parks=True,
    ),
    "texture": Kind(texture, pass_to_a_kernel, "cuTexObjectDestroy", parks=True),
    "surface": Kind(surface, pass_to_a_kernel, "cuSurfObjectDestroy", parks=True),
    "device buffer": Kind(lambda rig: ready(rig, rig.device), fill, "cuMemFreeAsync", parks=True),
    "pinned buffer": Kind(lambda rig: rig.pinned(), fill, "cuMemFreeAsync", parks=True),
    "legacy device buffer": Kind(
        lambda rig: ready(rig, tenure.LegacyDeviceMemoryResource(rig.device)), fill, "cuMemFree", parks=True
    ),
    "slice": Kind(lambda rig: ready(rig, rig.pool())[:], fill, "cuMemFreeAsync", parks=True),
    "borrowed buffer": Kind(borrowed, fill),
    "user's buffer": Kind(lambda rig: ready(rig, UsersResource(rig.device.memory_resource)), fill),
    "pool": Kind(lambda rig: rig.pool(), allocate_from, "cuMemPoolDestroy"),
    "pinned resource": Kind(lambda rig: tenure.LegacyPinnedMemoryResource(), allocate_from),
    "pinned pool": Kind(lambda rig: pinned_pool(), allocate_from, "cuMemPoolDestroy"),
    "pinned pool's buffer": Kind(lambda rig: ready(rig, pinned_pool()), fill, "cuMemFreeAsync", parks=True),
    "managed buffer": Kind(
        lambda rig: ready(rig, tenure.ManagedMemoryResource({})), fill, "cuMemFreeAsync", parks=True
    ),
    "legacy managed resource": Kind(lambda rig: tenure.LegacyManagedMemoryResource(), allocate_from),
    "legacy managed buffer": Kind(
        lambda rig: tenure.LegacyManagedMemoryResource().allocate(4 * N), fill, "cuMemFree", parks=True
    ),
    "imported virtual buffer": Kind(imported_virtual, fill, "cuMemRelease", parks=True),
    "virtual buffer": Kind(
        lambda rig: ready(rig, tenure.VirtualMemoryResource(0)), fill, "cuMemRelease", parks=True
    ),
    "shared pool": Kind(lambda rig: shared_pool(), allocate_from, "cuMemPoolDestroy"),
    "exported buffer": Kind(exported, fill, "cuMemFreeAsync", parks=True),
    "program": Kind(lambda rig: tenure.Program("", "c++"), lambda rig, program: program.compile("ptx")),
    "linker": Kind(
        lambda rig: tenure.Linker(tenure.Program("", "c++").compile("ptx")),
        lambda rig, linker: linker.link("cubin"),
    ),
    "code": Kind(loaded_code, lambda rig, code: code.get_kernel("fill"), "cuLibraryUnload"),
    "kernel": Kind(
        lambda rig: loaded_code(rig).get_kernel("fill"),
        lambda rig, kernel: tenure.launch(rig.b, rig.config, kernel, rig.result, 1),
        "cuLibraryUnload",
        parks=True,
    ),
    "graph definition": Kind(
        definition_of, lambda rig, definition: definition.instantiate().launch(rig.b), "cuGraphDestroy"
    ),
    "graph builder": Kind(
        builder_of, lambda rig, builder: builder.complete().launch(rig.b), "cuGraphDestroy"
    ),
    "graph": Kind(
        lambda rig: definition_of(rig).instantiate(),
        lambda rig, graph: graph.launch(rig.b),
        "cuGraphExecDestroy",
        parks=True,
    ),
}
if ON_SIMULATOR:  # A GPU need not have OpenGL.
    KINDS["mapped buffer"] = Kind(mapped_buffer, fill, "cuGraphicsUnregisterResource", parks=True)

FEATURES = {}


def feature(function):
    FEATURES[function.__name__.replace("_", " ")] = function
    return function


@feature
def queries(rig):
    device, kernel = tenure.Device(), rig.kernel("fill")
    assert all([device.name, device.uuid, device.pci_bus_id, device.arch, rig.a.is_nonblocking])
    assert rig.a.priority == rig.b.priority
    assert kernel.occupancy.max_active_blocks_per_multiprocessor(N, 0) > 0
    assert device.memory_resource.attributes.release_threshold > 0
    assert tenure.Buffer.from_handle(rig.result.handle, 4).is_host_accessible


@feature
def waits(rig):
    start, end = (rig.a.record(options={"timing_enabled": True}) for _ in range(2))
    rig.b.wait(end)
    rig.b.callback(int)
    end.sync()
    assert end.is_done
    assert end - start >= 0
    rig.device.sync()


@feature
def copies(rig):
    buffer = rig.device.allocate(4 * N, stream=rig.a)
    for pattern in (1, ctypes.c_short(2), ctypes.c_int(3)):
        buffer.fill(pattern, stream=rig.a)
    assert rig.read(buffer.copy_to(stream=rig.a)) == {3}


@feature
def batches(rig):
    first, second = (tenure.LegacyManagedMemoryResource().allocate(1 << 21) for _ in range(2))
    first.read_mostly, first.preferred_location, second.accessed_by = True, rig.device, [rig.device]
    tenure.utils.discard_prefetch_batch(rig.a, [second], rig.device)
    tenure.utils.copy_batch(rig.a, [rig.filled(1), rig.filled(2)], [first[: 4 * N], second[: 4 * N]])
    tenure.utils.prefetch_batch(rig.a, [first, second], tenure.Host())
    assert rig.read(second) == {2}


@feature
def growth(rig):
    resource = tenure.VirtualMemoryResource(rig.device)
    fill(rig, resource.modify_allocation(resource.allocate(1), 1 << 22))


@feature
def reuse(rig):
    assert [rig.read(rig.filled(value)) for value in (1, 2)] == [{1}, {2}]


@feature
def bare_stream(rig):
    stream = tenure.Stream.from_handle(rig.b.handle)
    rig.launch(stream, "fill", rig.device.allocate(4 * N, stream=stream), 1)


@feature
def exports(rig):
    buffer = rig.filled(1)
    buffer.record_use(rig.a)
    view = tenure.utils.StridedMemoryView.from_dlpack(buffer.view("int32"), rig.b.handle)
    rig.launch(rig.b, "copy", rig.result, view)
    assert numpy.from_dlpack(rig.pinned()).size == 4 * N


@feature
def graph_edits(rig):
    definition, buffer = tenure.graph.GraphDefinition(), ready(rig, rig.device)
    first = definition.memset(buffer, 1, 4)
    second = definition.launch(rig.config, rig.kernel("fill"), buffer, 1)
    second.pred = [first]
    second.update(args=(buffer, 2))
    second.memcpy(rig.result, buffer, 4).destroy()
    graph = definition.instantiate()
    graph[first].update(dst=buffer, value=2, width=4)
    graph.update(definition)
    graph.launch(rig.b)
