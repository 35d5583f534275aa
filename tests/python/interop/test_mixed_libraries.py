"""A seeded random mix of all ways to pass memory, over streams of Tenure, torch and CuPy."""

import contextlib
import ctypes
import itertools
import random

import pytest

import tenure
from libraries import WAYS_TO_LOSE_MEMORY, tensor_of
from outside import call
from support import ON_SIMULATOR, N, compiled, host

pytestmark = pytest.mark.filterwarnings("ignore", "error::tenure.CUDAWarning")
SOURCE = """
struct Job { int* to; const int* from; };
extern "C" __global__ void run(Job job) { job.to[threadIdx.x] = job.from[threadIdx.x]; }"""


class Job(ctypes.Structure):
    _fields_ = (("to", ctypes.c_void_p), ("source", ctypes.c_void_p))


class Mixer:
    """Makes memory in any library on any of its streams, gives it to work in any way, and lets go of it."""

    def __init__(self, rig, torch, cupy, seed):
        self.rig, self.torch, self.cupy, self.random = rig, torch, cupy, random.Random(seed)
        self.ours = [rig.a, rig.b, tenure.LEGACY_DEFAULT_STREAM]
        self.of_torch = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
        self.of_cupy = [cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)]
        self.lasting = [*self.ours, *self.of_torch, rig.device.create_stream(self.of_cupy[1])]
        # Nobody is given this one's handle, which would end its batching.
        self.homes = [*self.lasting, rig.device.create_stream(options={"batch": True})]
        self.streams = [*self.homes, self.of_cupy[1]]
        self.run = compiled(SOURCE).get_kernel("run")
        self.spare = tensor_of(torch, 0)

    @contextlib.contextmanager
    def any_current_streams(self):
        with self.torch.cuda.stream(self.random.choice(self.of_torch)), self.random.choice(self.of_cupy):
            yield

    def make(self, kind, value):
        with self.any_current_streams():
            if kind == "torch":
                return tensor_of(self.torch, value)
            if kind == "cupy":
                return self.cupy.full(N, value, dtype="int32")
            stream = self.random.choice(self.homes)
            buffer = self.rig.device.allocate(4 * N, stream=stream)
            self.rig.launch(stream, "fill", buffer, value)
            return self.torch.from_dlpack(buffer.view("int32")) if kind == "exported" else buffer

    def read(self, kind, memory, out):
        ways = ["launch", "copy"] + ["integer", "struct", "handle", "address_on"] * (kind == "buffer")
        way = self.random.choice(ways)
        stream = self.random.choice(self.lasting if way in ("handle", "address_on") else self.streams)
        with self.any_current_streams():
            if way in ("launch", "integer"):
                self.rig.launch(stream, "copy", out, memory if way == "launch" else memory.handle)
            elif way == "copy":
                out.copy_from(memory, stream=stream)
            elif way == "struct":
                tenure.launch(stream, self.rig.config, self.run, Job(out.handle, memory.handle))
            else:
                address = memory.handle if way == "handle" else memory.address_on(stream)
                call("cuMemcpyAsync", out.handle, address, 4 * N, stream.__cuda_stream__()[1] or 1)
        return way

    def lose(self, kind, memory):
        if kind == "buffer" and self.random.random() < 0.5:
            memory.close()
        elif kind in ("torch", "exported"):
            ways = list(WAYS_TO_LOSE_MEMORY.values())[: None if kind == "torch" else 3]
            self.random.choice(ways)(memory, self.spare)

    def play(self, results, gated):
        """Returns each read that did not see its own value."""
        kinds = [self.random.choice(["buffer", "buffer", "torch", "exported", "cupy"]) for _ in range(8)]
        memories = [self.make(kind, value) for value, kind in enumerate(kinds)]
        host(results)[:] = [-1] * (8 * N)
        self.rig.device.sync()
        for stream in self.random.sample(self.homes, 3) if gated else []:
            self.rig.shut(stream)
        ways, following = [], []
        for value, kind in enumerate(kinds):
            memory = memories.pop(0)
            ways.append(self.read(kind, memory, results[4 * N * value : 4 * N * (value + 1)]))
            self.lose(kind, memory)
            del memory
            following += [self.make(kind, 99) for _ in range(6)]
        self.rig.open()
        self.rig.device.sync()
        seen = [set(host(results)[N * value : N * (value + 1)]) for value in range(8)]
        return [(kinds[value], ways[value], seen[value]) for value in range(8) if seen[value] != {value}]


@pytest.mark.parametrize("seed", range(3))
def test_no_mix_of_libraries_streams_and_ways_to_pass_memory_reads_stale_data(rig, torch, cupy, seed):
    mixer, results = Mixer(rig, torch, cupy, seed), rig.pinned(8 * 4 * N)
    # Each kernel is loaded first, since that waits for the whole device.
    tenure.launch(rig.a, rig.config, mixer.run, Job(results.handle, results.handle))
    cupy.full(N, 99, dtype="int32")
    mixer.spare.resize_(2 * N)
    # So may the creation of the stream through which torch's allocator waits for each of these.
    for current, stream in itertools.product(mixer.of_torch[:2], mixer.streams):
        with torch.cuda.stream(current):
            rig.launch(stream, "ignore", mixer.spare)
    for gated in [False] + [True] * (4 if ON_SIMULATOR else 16):
        assert mixer.play(results, gated) == []
