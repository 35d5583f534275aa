"""How much of a core waiting takes, counted in the driver's queries."""

import time

import pytest

from support import run_python
from tenure.testing import Gate, count_calls

# A sleeping wait pauses at least this long between two queries, and a spinning one far less.
SHORTEST_SLEEP = 50e-6


def queries_and_seconds(stream, function, wait):
    """For one wait behind a gate that opens by itself."""
    gate = Gate(timeout=0.004)
    gate.shut(stream)
    with count_calls() as calls:
        start = time.perf_counter()
        wait()
        seconds = time.perf_counter() - start
    return calls[function], seconds


def test_the_wait_for_a_blocking_sync_event_sleeps(rig):
    event = rig.device.create_event({"blocking_sync": True})
    queries, seconds = queries_and_seconds(rig.b, "cuEventQuery", lambda: rig.b.record(event).sync())
    assert 1 <= queries <= 4 + seconds / SHORTEST_SLEEP


def test_every_wait_sleeps_in_a_context_with_blocking_sync():
    result = run_python("""
        import tenure
        from outside import call
        from stream.test_waiting import SHORTEST_SLEEP, queries_and_seconds

        device = tenure.Device(0)
        call("cuDevicePrimaryCtxSetFlags_v2", 0, 4)  # CU_CTX_SCHED_BLOCKING_SYNC
        stream = device.create_stream()
        waits = {"cuStreamQuery": stream.sync, "cuEventQuery": lambda: stream.record().sync()}
        for function, wait in waits.items():
            queries, seconds = queries_and_seconds(stream, function, wait)
            assert 1 <= queries <= 4 + seconds / SHORTEST_SLEEP, (function, queries, seconds)
    """)
    assert (result.returncode, result.stderr) == (0, "")


# On a GPU so many streams share the hardware's queues, and the second gate would wait for the first.
@pytest.mark.sim
def test_the_background_thread_polls_less_often_the_more_streams_it_watches(rig):
    streams = [rig.device.create_stream() for _ in range(400)]
    gate = Gate(timeout=0.2)
    rig.shut(rig.b)
    shut = rig.b.record()
    for stream in streams:
        stream.wait(shut)
        rig.device.allocate(64, stream=rig.a).record_use(stream)
    with count_calls() as calls:
        start = time.perf_counter()
        gate.shut(rig.a)
        # This wait queries only its stream, and releasing what is due afterwards asks each fence once.
        rig.a.sync()
        seconds = time.perf_counter() - start
    assert calls["cuEventQuery"] <= 4 * len(streams) + seconds / 40e-6


@pytest.mark.sim
def test_an_allocation_waits_for_a_queued_free_once_a_synchronization_has_begun():
    result = run_python("""
        import tenure
        from tenure.testing import Gate, fail

        device = tenure.Device(0)
        a, b = device.create_stream(), device.create_stream()
        size = 3 << 30
        buffer = tenure.DeviceMemoryResource(device, {"max_size": size}).allocate(size, stream=a)
        gate = Gate(timeout=0.5)
        gate.shut(a)
        buffer.close()
        # A synchronization that fails has begun all the same, as one on another thread would have.
        try:
            with fail("cuStreamQuery"):
                a.sync()
        except tenure.CUDAError:
            assert device.allocate(size, stream=b).size == size
        else:
            raise AssertionError("the synchronization did not fail")
    """)
    assert (result.returncode, result.stderr) == (0, "")
