import ctypes
import pickle
import struct
import weakref
from array import array

import pytest

import tenure
from support import N, host, settle
from tenure import HOST_COPY_FN, host_launch, pack_host_copy_args


def pinned(value):
    buffer = tenure.LegacyPinnedMemoryResource().allocate(4 * N)
    host(buffer)[:] = [value] * N
    return buffer


def test_host_functions_run_in_the_streams_order(rig):
    seen = []
    pointer = type(HOST_COPY_FN)(lambda data: seen.append(ctypes.string_at(data, 2)))
    data = bytearray(b"ab")
    rig.shut(rig.a)
    host_launch(rig.a, lambda: seen.append("first"))
    host_launch(rig.a, pointer, user_data=data)
    data[:] = b"xx"
    del pointer
    assert seen == []
    rig.open()
    rig.a.sync()
    assert seen == ["first", b"ab"]


def test_a_builder_captures_a_host_function_only_while_it_builds(rig):
    seen = []
    builder = rig.a.create_graph_builder()
    with pytest.raises(RuntimeError, match="not building"):
        host_launch(builder, print)
    host_launch(builder.begin_building(), lambda: seen.append(1))
    graph = builder.end_building().complete()
    assert seen == []
    graph.launch(rig.a)
    graph.launch(rig.a)
    rig.a.sync()
    assert seen == [1, 1]


@pytest.mark.parametrize(
    "pack",
    [
        lambda to, origin: pack_host_copy_args(to, origin, 4 * N),
        lambda to, origin: pack_host_copy_args(to.handle, origin.handle, 4 * N),
        lambda to, origin: struct.pack("@PPN", to.handle, origin.handle, 4 * N),
    ],
    ids=["buffers", "addresses", "own record"],
)
def test_a_copy_keeps_a_buffer_that_is_closed_under_it(rig, pack):
    source = pinned(5)
    address = source.handle
    rig.shut(rig.a)
    host_launch(rig.a, HOST_COPY_FN, user_data=pack(rig.result, source))
    source.close()
    successor = pinned(9)
    assert successor.handle != address
    rig.open()
    rig.a.sync()
    assert rig.results() == {5}


def test_a_copy_keeps_a_python_object_and_its_size_until_it_has_run(rig):
    source = array("i", [6] * N)
    alive = weakref.ref(source)
    rig.shut(rig.a)
    host_launch(rig.a, HOST_COPY_FN, user_data=pack_host_copy_args(rig.result, source, 4 * N))
    with pytest.raises(BufferError):
        source.append(1)
    del source
    assert alive() is not None
    rig.open()
    rig.a.sync()
    settle()
    assert (rig.results(), alive()) == ({6}, None)


def test_a_callback_may_pack_the_record_that_a_later_copy_reads(rig):
    source, record = pinned(7), ctypes.create_string_buffer(24)

    def fill_record():
        record.raw = pack_host_copy_args(rig.result, source, 4 * N)

    host_launch(rig.a, fill_record)
    host_launch(rig.a, HOST_COPY_FN, user_data=ctypes.addressof(record))
    rig.a.sync()
    assert rig.results() == {7}


def test_a_record_is_three_words_and_pickles_as_those():
    record = pack_host_copy_args(bytearray(8), 4096, 8)
    assert struct.unpack("@PPN", record)[1:] == (4096, 8)
    assert (copy := pickle.loads(pickle.dumps(record)), type(copy)) == (record, bytes)


def test_a_record_whose_buffer_has_been_closed_is_refused(rig):
    source = pinned(1)
    record = pack_host_copy_args(rig.result, source, 4)
    source.close()
    with pytest.raises(RuntimeError, match="closed"):
        host_launch(rig.a, HOST_COPY_FN, user_data=record)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rig: pack_host_copy_args(16, 20, 8), ValueError, "overlap"),
        (lambda rig: pack_host_copy_args(0, 16, 8), ValueError, "dst is null"),
        (lambda rig: pack_host_copy_args(16, b"ab", 3), ValueError, "src has 2 bytes"),
        (lambda rig: pack_host_copy_args(b"ab", 16, 1), BufferError, "not writable"),
        (lambda rig: pack_host_copy_args(ctypes.c_void_p(16), 64, 1), TypeError, "address as an int"),
        (lambda rig: pack_host_copy_args(16, 64, -1), OverflowError, "nbytes must be from 0"),
        (
            lambda rig: pack_host_copy_args(rig.device.allocate(8, stream=rig.a), 64, 1),
            ValueError,
            "cannot reach",
        ),
        (lambda rig: host_launch(rig.a, HOST_COPY_FN), ValueError, "needs the result of pack_host_copy_args"),
        (
            lambda rig: host_launch(rig.a, HOST_COPY_FN, user_data=struct.pack("@PPN", 0, 8, 1)),
            ValueError,
            "null",
        ),
        (lambda rig: host_launch(rig.a, print, user_data=b""), ValueError, "only for a ctypes"),
    ],
)
def test_a_wrong_call_names_its_cause(rig, call, error, message):
    with pytest.raises(error, match=message):
        call(rig)
