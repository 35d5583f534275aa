"""Runs millions of mixed operations, and checks that host memory, device memory and descriptors stay flat.

The work is cut into ten equal parts, none of which drains: growth in a cache or a queue has to show.
"""

import argparse
import ctypes
import gc
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent / "python"))

import tenure
from kinds import KINDS
from outside import call
from support import ON_SIMULATOR, Owner, Rig

PARTS = 10
WARM_UP = 2  # The parts in which caches, pools and the allocators beneath them may fill.
MIB = 1 << 20
# With no Tenure in the process, driver 580 keeps 4 MiB of device memory for each green context that it has
# destroyed. Its count of free memory also drifts upward with managed memory, which would hide a leak.
# The simulator's stand-in for OpenGL keeps every buffer.
SOAKED = [
    kind
    for name, kind in KINDS.items()
    if name != "mapped buffer" and (ON_SIMULATOR or not (name == "green context" or "managed" in name))
]


class Usage(NamedTuple):
    host_bytes: int
    device_bytes: int
    descriptors: int
    resources: int


# A leak of four bytes for each of ten million operations exceeds this.
ALLOWED_GROWTH = Usage(host_bytes=16 * MIB, device_bytes=32 * MIB, descriptors=0, resources=0)


def usage(rig):
    gc.collect()
    rig.a.sync()
    rig.b.sync()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Usage(
        pages * os.sysconf("SC_PAGESIZE"),
        total.value - free.value,
        len(os.listdir("/proc/self/fd")),
        sum(info.handles > 0 or info.state == "parked" for info in tenure.report()),
    )


def common(rig, turn):
    """What a program does all day. Each of these functions returns how many calls and drops it made."""
    size = 1024 << turn % 7
    source, target = rig.device.allocate(size, stream=rig.a), rig.device.allocate(size, stream=rig.a)
    rig.launch(rig.a, "fill", source[:1024], turn)
    source.copy_to(target, stream=rig.a)
    rig.b.wait(rig.a.record())
    rig.launch(rig.b, "copy", rig.result, target)
    source.close()
    return 12


def occasional(rig, turn):
    """What involves Python's objects, and so the background thread and the collector."""
    pinned, stream = rig.pinned(), rig.device.create_stream()
    owner = Owner(pinned)
    buffer = tenure.Buffer.from_handle(pinned.handle, pinned.size, owner=owner)
    if turn % 3 == 0:
        owner.cycle = buffer
    rig.launch(stream, "fill", tenure.utils.StridedMemoryView.from_dlpack(buffer, stream.handle), 1)
    stream.callback([buffer].clear)
    stream.sync()
    rig.b.sync()
    return 12


def rare(rig, turn):
    """The life of one kind of resource after another, some of which take milliseconds to make."""
    kind = SOAKED[turn % len(SOAKED)]
    made = kind.make(rig)
    kind.use(rig, made)
    if turn // len(SOAKED) % 2:
        made.close()
    rig.device.sync()
    return 4


def run_part(rig, count):
    done = sum(rare(rig, turn) for turn in range(2 * len(SOAKED)))
    turn = 0
    while done < count:
        done += common(rig, turn) + (occasional(rig, turn) if turn % 64 == 0 else 0)
        turn += 1
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=10_000_000, help="default: ten million")
    count = parser.parse_args().count
    rig, start, done, seen = Rig(), time.monotonic(), 0, []
    print("operations  seconds  host MiB  device MiB  descriptors  resources")
    for _ in range(PARTS):
        done += run_part(rig, count / PARTS)
        seen.append(now := usage(rig))
        print(
            f"{done:10}  {time.monotonic() - start:7.1f}  {now.host_bytes / MIB:8.1f}  "
            f"{now.device_bytes / MIB:10.1f}  {now.descriptors:11}  {now.resources:9}",
            flush=True,
        )
    assert rig.read(rig.filled(7)) == {7}
    # The smaller of the last two, since a leak never shrinks and a busy moment does.
    rows = zip(Usage._fields, seen[WARM_UP], map(min, *seen[-2:]), ALLOWED_GROWTH, strict=True)
    grown = [f"{name} grew from {old} to {new}" for name, old, new, allowed in rows if new > old + allowed]
    print("; ".join(grown) or "flat")
    sys.exit(bool(grown))


if __name__ == "__main__":
    main()
