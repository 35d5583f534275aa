"""Splitting a device, and contexts on its parts."""

import threading

import pytest

import tenure
from graphs import defined, run
from support import N, settle
from tenure import ContextOptions, SMResourceOptions, WorkqueueResourceOptions
from tenure.testing import fail
from tenure.typing import WorkqueueSharingScopeType


def green(rig, count=16):
    (group,), _ = rig.device.resources.sm.split(SMResourceOptions(count=count))
    return rig.device.create_context(ContextOptions(resources=[group]))


def green_contexts():
    return sum(info.kind == "Context" and info.name == "green" for info in tenure.report())


def workqueue_of(device):
    try:
        return device.resources.workqueue
    except RuntimeError:
        return None


def test_a_device_has_all_its_multiprocessors(rig):
    assert isinstance(rig.device.resources, tenure.DeviceResources)
    whole = rig.device.resources.sm
    assert isinstance(whole, tenure.SMResource)
    assert whole.sm_count == rig.device.properties.multiprocessor_count
    assert 0 < whole.min_partition_size <= whole.sm_count
    assert 0 < whole.coscheduled_alignment <= whole.sm_count
    assert (whole.flags, whole.handle != 0) == (0, True)
    assert repr(whole) == f"<SMResource sm_count={whole.sm_count}>"
    assert rig.device.context.resources.sm.sm_count == rig.a.resources.sm.sm_count == whole.sm_count


def test_a_split_gives_groups_and_what_is_left(rig):
    whole = rig.device.resources.sm
    groups, rest = whole.split({"count": (16, 16)})
    assert [group.sm_count for group in groups] == [16, 16]
    assert rest.sm_count == whole.sm_count - 32


def test_a_dry_run_makes_no_context(rig):
    groups, _ = rig.device.resources.sm.split(SMResourceOptions(count=16), dry_run=True)
    assert groups[0].sm_count == 16
    with pytest.raises(ValueError, match="dry run"):
        rig.device.create_context({"resources": groups})


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"count": -1}, ValueError, "negative"),
        ({"count": 1.5}, TypeError, "integer"),
        ({"count": ()}, ValueError, "at least one group"),
        ({"count": 8, "backfill": (True, True)}, ValueError, "backfill has 2 entries"),
        ({"count": 100_000}, tenure.CUDAError, "cuDevSmResourceSplit"),
        (None, TypeError, "SMResourceOptions"),
    ],
)
def test_a_wrong_split_is_refused(rig, options, error, text):
    with pytest.raises(error, match=text):
        rig.device.resources.sm.split(options)


@pytest.mark.parametrize(
    ("options", "error"),
    [(None, ValueError), ({"resources": []}, ValueError), ({"resources": [8]}, TypeError)],
)
def test_a_context_needs_resources(rig, options, error):
    with pytest.raises(error, match="resource"):
        rig.device.create_context(options)


@pytest.mark.sim
@pytest.mark.parametrize(
    "call",
    [
        lambda resources: resources.workqueue,
        lambda resources: resources.sm.split({"count": (8, 16)}),
        lambda resources: resources.sm.split({"count": 8, "coscheduled_sm_count": 2}),
        lambda resources: resources.sm.split({"count": 8, "preferred_coscheduled_sm_count": 2}),
    ],
)
def test_what_needs_a_later_driver_names_the_version(rig, call):
    with pytest.raises(RuntimeError, match="needs CUDA 13.1 or later, but the driver is for 13.0"):
        call(rig.device.resources)


def test_work_queue_options_are_checked():
    assert WorkqueueResourceOptions("green_ctx_balanced", 2).sharing_scope == "green_ctx_balanced"
    with pytest.raises(ValueError, match="everyone"):
        WorkqueueResourceOptions(sharing_scope="everyone")
    with pytest.raises(ValueError, match="at least 1"):
        WorkqueueResourceOptions(WorkqueueSharingScopeType.DEVICE_CTX, concurrency_limit=0)


@pytest.mark.gpu
def test_a_context_takes_configured_work_queues(rig):
    if (queues := workqueue_of(rig.device)) is None:
        pytest.skip("needs CUDA 13.1")
    assert isinstance(queues, tenure.WorkqueueResource)
    assert (queues.device, queues.handle != 0) == (rig.device, True)
    queues.configure(WorkqueueResourceOptions(WorkqueueSharingScopeType.GREEN_CTX_BALANCED, 2))
    assert (queues.sharing_scope, queues.concurrency_limit) == ("green_ctx_balanced", 2)
    groups, _ = rig.device.resources.sm.split({"count": 16})
    with rig.device.create_context({"resources": [*groups, queues]}) as context:
        assert context.resources.workqueue.concurrency_limit == 2


def test_a_green_context_runs_work_on_its_part(rig):
    context = green(rig)
    stream = context.create_stream({"priority": 0})
    assert (context.is_green, rig.device.context.is_green) == (True, False)
    assert stream.context == context != rig.device.context
    assert stream.resources.sm.sm_count == context.resources.sm.sm_count == 16
    buffer = rig.device.allocate(4 * N, stream=stream)
    rig.launch(stream, "fill", buffer, 7)
    rig.a.wait(stream)
    assert rig.read(buffer) == {7}


def test_only_a_green_context_makes_streams_and_only_nonblocking_ones(rig):
    with pytest.raises(RuntimeError, match="green"):
        rig.device.context.create_stream()
    with pytest.raises(ValueError, match="nonblocking"):
        green(rig).create_stream(tenure.StreamOptions(nonblocking=False))


def test_a_stream_and_its_work_keep_a_closed_context(rig):
    context = green(rig)
    stream = context.create_stream()
    context.close()
    assert (context.is_closed, context.handle) == (True, None)
    with pytest.raises(RuntimeError, match="closed"):
        context.create_stream()
    rig.launch(stream, "fill", rig.result, 1)
    rig.shut(rig.b)
    stream.wait(rig.b)
    rig.launch(stream, "fill", rig.result, 7)
    del stream
    assert green_contexts() == 1
    rig.open()
    assert settle() == []
    assert (rig.results(), green_contexts()) == ({7}, 0)


def test_a_thread_keeps_the_context_that_is_current(rig):
    context = green(rig)
    primary = rig.device.set_current(context)
    try:
        context.close()
        settle()
        assert rig.device.context.is_green
        assert rig.device.create_stream().resources.sm.sm_count == 16
        with rig.device:
            assert not rig.device.context.is_green
        rig.launch(rig.device.default_stream, "fill", rig.result, 7)
    finally:
        rig.device.set_current(primary)
    settle()
    assert (rig.results(), green_contexts()) == ({7}, 0)


def test_another_thread_keeps_it_until_it_moves_on(rig):
    context, step = green(rig), threading.Barrier(2, timeout=20)

    def visit():
        rig.device.set_current(context)
        step.wait()
        step.wait()
        rig.device.set_current()

    thread = threading.Thread(target=visit)
    thread.start()
    step.wait()
    context.close()
    settle()
    while_current = green_contexts()
    step.wait()
    thread.join()
    settle()
    assert (while_current, green_contexts()) == (1, 0)


@pytest.mark.parametrize(
    "function",
    ["cuDevResourceGenerateDesc", "cuGreenCtxCreate", "cuCtxFromGreenCtx", "cuStreamCreateWithPriority"],
)
def test_a_failed_creation_leaves_nothing(rig, function):
    primary = rig.device.context
    with fail(function), pytest.raises(tenure.CUDAError, match=function):
        green(rig)
    assert (green_contexts(), rig.device.context) == (0, primary)


def test_contexts_that_come_and_go_are_not_confused(rig):
    for value in range(1, 4):
        with green(rig, 8 * value) as context, context.create_stream() as stream:
            rig.launch(stream, "fill", rig.result, value)
            stream.sync()
            assert (rig.results(), stream.resources.sm.sm_count) == ({value}, 8 * value)
        settle()


@pytest.mark.parametrize("how", ["defined", "captured", "captured on a branch"])
def test_a_graph_keeps_the_context_that_its_node_runs_in(rig, how):
    context, buffer = green(rig), rig.owned(7)[0]
    if how == "defined":
        rig.device.set_current(context)
        graph = defined(rig, buffer).instantiate()
        rig.device.set_current()
    else:
        with context.create_stream() as stream:
            builder = (stream if how == "captured" else rig.a).create_graph_builder().begin_building()
            stream.wait(builder)
            rig.launch(stream, "copy", rig.result, buffer)
            builder.stream.wait(stream)
            graph = builder.end_building().complete()
            builder.close()
    context.close()
    settle()
    assert (green_contexts(), run(rig, graph)) == (1, {7})
    del graph
    settle()
    assert green_contexts() == 0
