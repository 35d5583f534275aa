"""Runs programs that may have a race, and prints what each run reported as JSON.

    python race_programs.py PTX RUNS NAME...

A name is a kernel of kernels.cu or a program below. A report ends a process's use of the device, so each run
is a child of its own. With 0 runs, the kernels run in this process and nothing is printed, for
compute-sanitizer.
"""

import functools
import json
import multiprocessing
import re
import sys
from pathlib import Path

import tenure
from tenure.graph import GraphDefinition

SOURCE = Path(__file__).with_name("kernels.cu")
SHAPES = {
    name: (int(grid), int(block))
    for name, grid, block in re.findall(
        r"^(?:CORRECT|PLANTED)\((\w+), (\d+), (\d+)", SOURCE.read_text(), re.M
    )
}
BYTES = 65536
WARP = tenure.LaunchConfig(grid=1, block=32)
IDLE = b".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry idle() { ret; }\n"
RACY, ORDERED = {}, {}


class Bench:
    """Three streams, the zeroed buffers x, y and z, and one that is fresh."""

    def __init__(self, ptx):
        self.device = tenure.Device(0)
        self.device.set_current()
        self.code = tenure.ObjectCode.from_ptx(Path(ptx).read_bytes())
        self.kernel = functools.cache(self.code.get_kernel)
        self.a, self.b, self.c = (self.device.create_stream() for _ in range(3))
        self.x, self.y, self.z, self.fresh = (self.device.allocate(BYTES, stream=self.a) for _ in range(4))
        for buffer in self.x, self.y, self.z:
            buffer.fill(0, stream=self.a)
        self.launch(self.a, "put", self.x, 0)
        self.device.sync()

    def launch(self, stream, name, *arguments, config=WARP):
        tenure.launch(stream, config, self.kernel(name), *arguments)

    def node(self, after, name, *arguments):
        return after.launch(WARP, self.kernel(name), *arguments)

    def let_cleanup_see_the_end(self, stream):
        """Tenure learns that the stream's work has ended, and the program does not."""
        parked = self.device.allocate(128, stream=self.c)
        self.launch(stream, "put", parked, 0)
        del parked
        # The first launch of new code waits for the whole device, which no program may rely on.
        code = tenure.ObjectCode.from_ptx(IDLE)
        tenure.launch(self.c, WARP, code.get_kernel("idle"))
        self.c.sync()
        assert not [info for info in tenure.report() if info.state == "parked"]


def racy(*parts):
    """The report must have all of these parts."""
    return lambda program: RACY.setdefault(program.__name__, (program, parts))


def ordered(program):
    ORDERED[program.__name__] = program


@racy("race between streams", "a write by kernel put on stream", "a read by kernel get on stream", "thread (")
def write_and_read(s):
    s.launch(s.a, "put", s.x, 1)
    s.launch(s.b, "get", s.y, s.x)


@racy("race between streams", "kernel put", "kernel get")
def synchronized_too_late(s):
    flag = tenure.LegacyPinnedMemoryResource().allocate(4)
    memoryview(flag).cast("i")[0] = 0
    s.launch(s.b, "await_flag", flag)
    s.launch(s.b, "get", s.y, s.x)
    s.launch(s.a, "put", s.x, 1)
    s.a.sync()
    memoryview(flag).cast("i")[0] = 1


@racy("race between streams", "kernel put", "kernel get")
def one_of_three_readers_not_awaited(s):
    for stream, out in (s.a, s.y), (s.b, s.z), (s.c, s.fresh):
        s.launch(stream, "get", out, s.x)
    s.a.wait(s.c)
    s.launch(s.a, "put", s.x, 1)


def many_readers(s, forgotten):
    streams = [s.device.create_stream() for _ in range(12)]
    outs = [s.device.allocate(128, stream=stream) for stream in streams]
    for value in range(3):
        for stream, out in zip(streams, outs, strict=True):
            stream.wait(s.a)
            s.launch(stream, "get", out, s.x)
        for index, stream in enumerate(streams):
            if (value, index) != forgotten:
                s.a.wait(stream)
        s.launch(s.a, "put", s.x, value)


@racy("race between streams", "kernel put", "kernel get")
def one_of_many_readers_not_awaited(s):
    many_readers(s, forgotten=(2, 7))


@ordered
def many_readers_awaited(s):
    many_readers(s, forgotten=None)


@racy("race between streams", "kernel put", "kernel get")
def end_seen_only_by_cleanup(s):
    s.launch(s.a, "put", s.x, 1)
    s.let_cleanup_see_the_end(s.a)
    s.launch(s.b, "get", s.y, s.x)


@racy("race between streams", "at byte 256 of the 65536-byte pool allocation 'weights' at")
def named_buffer(s):
    s.x.name = "weights"
    for value, stream in enumerate((s.a, s.b), 1):
        s.launch(stream, "put", int(s.x.handle) + 256, value)


@racy("race between streams", "a write by kernel put_constant<7> on stream", " 'decode' (")
def named_stream_and_template(s):
    decode = s.device.create_stream(options={"name": "decode"})
    s.launch(decode, "_Z12put_constantILi7EEvPiPFviE", s.x, None)
    s.launch(s.b, "get", s.y, s.x)


@racy("race between streams", "a write by a memset", "a read by a copy")
def fill_and_copy(s):
    s.x.fill(1, stream=s.a)
    s.x.copy_to(s.y, stream=s.b)


@racy("race between streams", "a write by a memset", "an atomic by kernel count")
def fill_and_atomic(s):
    s.x.fill(0, stream=s.a)
    s.launch(s.b, "count", s.x)


@racy("race between streams", "graph branch")
def first_and_ninth_branch(s):
    graph = GraphDefinition()
    for branch in range(9):
        s.node(graph, "put", *((s.x, branch) if branch % 8 == 0 else (s.y, 0)))
    graph.instantiate().launch(s.a)


@racy("read of unwritten memory", "kernel get")
def copy_of_what_was_never_written(s):
    s.fresh.copy_to(s.x, stream=s.a)
    s.launch(s.a, "get", s.y, s.x)


@racy("read of unwritten memory", "kernel get", "pool allocation at")
def reused_memory(s):
    s.x.name = "gone"
    del s.x
    s.launch(s.a, "get", s.y, s.device.allocate(BYTES, stream=s.a))


@ordered
def event_between(s):
    s.launch(s.a, "put", s.x, 1)
    s.b.wait(s.a)
    s.launch(s.b, "get", s.y, s.x)


@ordered
def host_between(s):
    for value in range(40):
        s.launch(s.a, "put", s.x, value)
        s.a.sync()
        s.launch(s.b, "get", s.y, s.x)
        s.b.sync()


@ordered
def close_between(s):
    s.launch(s.a, "get", s.y, s.x)
    s.let_cleanup_see_the_end(s.a)
    s.y.close(wait=True)
    s.launch(s.b, "put", s.x, 1)


@ordered
def export_between(s):
    s.launch(s.a, "put", s.x, 1)
    s.let_cleanup_see_the_end(s.a)
    s.x.__dlpack__(stream=int(s.b.handle))
    s.launch(s.b, "get", s.y, s.x)


@ordered
def users_allocator_between(s):
    free = [int(s.x.handle)]

    class OneBlock(tenure.MemoryResource):
        def allocate(self, size, *, stream):
            return tenure.Buffer.from_handle(free.pop(), size, mr=self)

        def deallocate(self, address, size, *, stream):
            free.append(address)

    resource = OneBlock()
    first = resource.allocate(128, stream=s.a)
    s.launch(s.a, "put", first, 1)
    s.let_cleanup_see_the_end(s.a)
    del first
    s.launch(s.b, "put", resource.allocate(128, stream=s.b), 2)


@ordered
def block_reused_at_other_sizes_in_a_batch(s):
    s.device.allocate(4096, stream=s.a)
    small = s.device.allocate(2048, stream=s.a)
    small.fill(1, stream=s.a)
    s.a.sync()
    with s.a.batch():
        small.fill(2, stream=s.a)
        del small
        s.device.allocate(4096, stream=s.a).fill(3, stream=s.a)


@ordered
def flag_between(s):
    s.launch(s.b, "await_flag", s.z)
    s.launch(s.b, "get", s.y, s.x)
    s.launch(s.a, "put", s.x, 1)
    s.launch(s.a, "set_flag", s.z)
    s.b.sync()
    s.launch(s.c, "put", s.x, 2)


@ordered
def edge_between(s):
    graph = GraphDefinition()
    first = s.node(graph, "put", s.x, 1)
    for out in s.y, s.z:
        s.node(first, "get", out, s.x)
    executable = graph.instantiate()
    for _ in range(2):
        executable.launch(s.a)


@ordered
def disjoint_slices(s):
    s.launch(s.a, "put", s.x, 1)
    s.launch(s.b, "put", tenure.Buffer.from_handle(int(s.x.handle) + 128, 128, owner=s.x), 2)


@ordered
def equal_values_and_atomics(s):
    for stream in s.a, s.b:
        s.x.fill(3, stream=stream)
        s.launch(stream, "get", s.y, s.x)
        s.launch(stream, "count", s.z)


def launch_alone(bench, name, fresh):
    grid, block = SHAPES[name]
    bench.launch(bench.a, name, bench.x, fresh, config=tenure.LaunchConfig(grid=grid, block=block))


def launch_each(ptx, names):
    bench = Bench(ptx)
    memory = tenure.LegacyDeviceMemoryResource(bench.device)
    for name, fresh in [(name, memory.allocate(BYTES, stream=bench.a)) for name in names]:
        bench.x.fill(0, stream=bench.a)
        launch_alone(bench, name, fresh)
        bench.a.sync()


def report_of(ptx, name):
    bench = Bench(ptx)
    try:
        if name in SHAPES:
            launch_alone(bench, name, bench.fresh)
        else:
            (ORDERED.get(name) or RACY[name][0])(bench)
        bench.device.sync()
    except tenure.CUDAError as error:
        return str(error)
    return None


def main(ptx, runs, *names):
    if runs == "0":
        return launch_each(ptx, names)
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(
            json.dumps(
                {name: [pool.apply(report_of, (ptx, name)) for _ in range(int(runs))] for name in names}
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
