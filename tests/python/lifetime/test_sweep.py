"""Runs every feature with each of its driver calls failing in turn."""

import copy
import ctypes
import functools
import gc

import pytest

import tenure
from kinds import FEATURES, KINDS
from outside import call, cuda_warnings
from support import ON_SIMULATOR, N, compiled, host
from tenure.testing import count_calls, fail

# A failure of these may go unmentioned: they are tried again, or asked only in order to be careful.
HARMLESS = {
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxGetId",
    "cuCtxSetCurrent",
    "cuThreadExchangeStreamCaptureMode",
}
# How often these are called depends on how long the work takes.
POLLED = {"cuEventQuery", "cuStreamQuery"}
ADD = """extern "C" __global__ void add(int* to, const int* from, int more) {
  to[threadIdx.x] += from[threadIdx.x] + more;
}"""


def life_of(kind, rig):
    kind.use(rig, kind.make(rig))


PROGRAMS = {**{name: functools.partial(life_of, kind) for name, kind in KINDS.items()}, **FEATURES}


def drivers_objects():
    """How many handles and allocations the simulator has. The real driver does not say."""
    handles, allocations = ctypes.c_size_t(), ctypes.c_size_t()
    if ON_SIMULATOR:
        call("tenureSimCountHandles", ctypes.byref(handles))
        call("tenureSimCountAllocations", ctypes.byref(allocations))
    return handles.value + allocations.value


def run(rig, program, watch):
    """Runs it on streams of its own, so that their fences go too. Returns the calls named by its errors."""
    rig, errors = copy.copy(rig), []
    rig.a, rig.b = rig.device.create_stream(), rig.device.create_stream()
    with watch as watched:
        try:
            program(rig)
        except tenure.CUDAError as error:
            errors.append(error.call)
        del rig
        tenure.drain()
    return watched, errors


@pytest.mark.unbatched
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_failed_call_is_reported_once_and_leaks_only_what_it_was_to_release(rig, name):
    run(rig, PROGRAMS[name], count_calls())
    calls, errors = run(rig, PROGRAMS[name], count_calls())
    assert errors == []
    gc.collect()
    rig.device.sync()
    assert tenure.drain() == []
    records, objects, failed = len(tenure.report()), drivers_objects(), 0
    for function, count in sorted(calls.items()):
        for after in range(min(count, 3) if function in POLLED else count):
            with cuda_warnings() as warned:
                injection, errors = run(rig, PROGRAMS[name], fail(function, "CUDA_ERROR_UNKNOWN", after))
                rig.device.sync()
                unreached = tenure.drain()
                if injection.failures and not errors and function not in HARMLESS:
                    warned.wait_for_one()
            case = f"call {after} of {function}: {errors} {warned}"
            reports = errors + warned
            assert all(function in report for report in reports), case
            assert len(reports) == injection.failures or (not reports and function in HARMLESS), case
            assert (unreached, len(tenure.report())) == ([], records), case
            if not any(text.startswith("releasing") for text in warned):
                assert drivers_objects() <= objects, case
            objects, failed = drivers_objects(), failed + injection.failures
    assert failed >= len(calls)
    assert rig.read(rig.filled(7)) == {7}


def batched_loop(rig):
    """Adds the numbers below 12 to each result, in chains that are built, reused and patched."""
    add = compiled(ADD).get_kernel("add")
    with rig.a.batch():
        for step in range(12):
            temporary = rig.device.allocate(4 * N, stream=rig.a)
            temporary.fill(0, stream=rig.a)
            tenure.launch(rig.a, rig.config, add, temporary, temporary, step)
            temporary[4:8].copy_from(temporary[:4], stream=rig.a)
            tenure.launch(rig.a, rig.config, add, rig.result, temporary, 0)
            rig.a.flush()


# Which calls a batch makes depends on its timer, and most of their failures only make it launch directly.
def test_a_failed_call_in_a_batch_loses_no_work_unreported_and_repeats_none(rig):
    run(rig, batched_loop, count_calls())
    calls, errors = run(rig, batched_loop, count_calls())
    assert errors == []
    assert calls.keys() >= {
        "cuGraphAddNode",
        "cuGraphExecNodeSetParams",
        "cuGraphLaunch",
        "cuGraphExecDestroy",
    }
    gc.collect()
    rig.device.sync()
    assert tenure.drain() == []
    records, objects = len(tenure.report()), drivers_objects()
    for function, count in sorted(calls.items()):
        for after in sorted({0, 1, 2, count // 3, count // 2, count - 1}):
            host(rig.result)[:] = [0] * N
            with cuda_warnings() as warned:
                injection, errors = run(rig, batched_loop, fail(function, "CUDA_ERROR_UNKNOWN", after))
                rig.device.sync()
                unreached = tenure.drain()
                leaked = drivers_objects() > objects
                if not errors and (leaked or rig.results() != {66}):
                    warned.wait_for_one()
            case = f"call {after} of {function}: {errors} {warned}"
            reports = errors + warned
            assert all(function in report for report in reports), case
            assert len(reports) <= injection.failures, case
            assert rig.results() == {66} or reports, case
            assert not (function.startswith("cuGraph") and rig.results() != {66}), case
            assert (unreached, len(tenure.report())) == ([], records), case
            assert not leaked or any(text.startswith("releasing") for text in warned), case
            objects = drivers_objects()
