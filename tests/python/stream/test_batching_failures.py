"""Batching beside wrong calls, a driver that refuses, faults and forks."""

import pytest

import tenure
import tenure.graph
from outside import cuda_warnings
from stream.test_batching import SOURCE, Counter
from support import compiled, run_python
from tenure import LaunchConfig
from tenure.testing import fail


@pytest.fixture
def counter(rig):
    return Counter(rig)


@pytest.mark.parametrize(
    "wrong",
    [{"block": 2048}, {"grid": (1, 70000)}, {"grid": 2**31}, {"shmem_size": 1 << 20}],
    ids=str,
)
def test_a_wrong_launch_raises_at_its_own_call(counter, wrong):
    with counter.stream.batch():
        counter.add(10)
        with pytest.raises(tenure.CUDAError, match="cannot launch kernel 'count'"):
            counter.add(1, LaunchConfig(**{"grid": 1, "block": 1, **wrong}))
        counter.add(10)
    assert counter.total() == 20


def test_a_launch_that_a_lowered_attribute_forbids_raises_at_its_own_call(rig):
    counter, large = Counter(rig), LaunchConfig(grid=1, block=1, shmem_size=60000)
    counter.kernel = tenure.ObjectCode.from_cubin(compiled(SOURCE).code).get_kernel("count")
    counter.kernel.attributes.max_dynamic_shared_size_bytes = 60000
    with counter.stream.batch():
        counter.add(10, large)
        counter.kernel.attributes.max_dynamic_shared_size_bytes = 1000
        with pytest.raises(tenure.CUDAError, match="dynamic shared memory"):
            counter.add(1, large)
    assert counter.total() == 10


@pytest.mark.parametrize(
    "function",
    [
        "cuGraphCreate",
        "cuGraphAddNode",
        "cuGraphInstantiateWithParams",
        "cuGraphExecNodeSetParams",
        "cuGraphLaunch",
        "cuKernelGetAttribute",
        "cuPointerGetAttributes",
    ],
)
@pytest.mark.parametrize("after", [0, 1])
def test_where_the_driver_refuses_each_launch_still_runs_exactly_once(rig, function, after):
    counter, scratch = Counter(rig), rig.filled(0)
    rig.a.sync()
    with fail(function, "CUDA_ERROR_UNKNOWN", after) as injection, counter.stream.batch():
        for index in range(600):
            counter.add(1, LaunchConfig(grid=1 + index % 7 // 6, block=1 + index // 300 * (1 + index // 450)))
            if index % 200 == 0:
                scratch.fill(1, stream=counter.stream)
    expected = sum((1 + index % 7 // 6) * (1 + index // 300 * (1 + index // 450)) for index in range(600))
    assert (counter.total(), injection.failures) == (expected, 1)
    assert counter.stream.batch_counters.batched > 0


def test_the_failure_of_a_held_launch_is_one_warning_and_the_others_run(counter):
    with cuda_warnings() as warned:
        with fail("cuLaunchKernelEx", "CUDA_ERROR_UNKNOWN"), counter.stream.batch():
            counter.add(3)
        warned.wait_for_one()
    assert counter.total() == 2
    assert ["held back" in text and "cuLaunchKernelEx" in text for text in warned] == [True]


def test_launches_that_follow_a_fault_raise_it_and_it_names_the_kernel():
    result = run_python("""
        import tenure
        from support import Rig

        rig = Rig()
        with rig.a.batch():
            rig.launch(rig.a, "fill", rig.result, 1)
            rig.launch(rig.a, "fault")
            for launches in (0, 10):
                try:
                    for _ in range(launches):
                        rig.launch(rig.a, "fill", rig.result, 1)
                    if not launches:
                        rig.a.sync()
                except tenure.CUDAError as error:
                    print(error.call == "cuLaunchKernelEx", "'fault'" in str(error))
    """)
    assert (result.stdout, result.stderr) == ("False True\nTrue True\n", "")


def test_a_forked_child_leaves_held_work_to_its_parent():
    result = run_python("""
        import os, sys, warnings
        from stream.test_batching import Counter
        from support import Rig

        warnings.simplefilter("ignore", DeprecationWarning)
        counter = Counter(Rig())
        with counter.stream.batch():
            counter.add(203)
            if os.fork() == 0:
                sys.exit()
        print(os.wait()[1], counter.total())
    """)
    assert (result.stdout, result.stderr) == ("0 203\n", "")
