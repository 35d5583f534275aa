"""On the simulator, new memory holds a pattern."""

import ctypes

import pytest

import tenure
from support import N, host

pytestmark = pytest.mark.sim
PATTERN = ctypes.c_int(0xCDCDCDCD).value


def test_new_pinned_memory_holds_the_pattern(rig):
    buffer = rig.pinned()
    assert set(host(buffer)) == {PATTERN}


def test_reused_device_memory_holds_the_pattern_once_its_last_owner_is_done(rig):
    first = rig.filled(7)
    rig.shut(rig.a)
    rig.launch(rig.a, "copy", rig.result, first)
    first.close()
    second, seen = rig.device.allocate(4 * N, stream=rig.a), rig.pinned()
    second.copy_to(seen, stream=rig.a)
    rig.open()
    rig.a.sync()
    assert (rig.results(), set(host(seen))) == ({7}, {PATTERN})


def test_a_large_block_holds_the_pattern_around_what_was_written(rig):
    size, offset = 1 << 22, (3 << 20) - 512
    block, seen = rig.device.allocate(size, stream=rig.a), rig.pinned(size)
    rig.launch(rig.a, "fill", tenure.Buffer.from_handle(int(block.handle) + offset, 4 * N, owner=block), 7)
    block.copy_to(seen, stream=rig.a)
    rig.a.sync()
    assert bytes(host(seen)) == b"\xcd" * offset + b"\7\0\0\0" * N + b"\xcd" * (size - offset - 4 * N)
