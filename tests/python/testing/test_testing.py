"""The tools for users' tests: injected faults, counted calls, the gate and the pytest plugin."""

import re
import textwrap

import pytest

import tenure
from outside import on_threads
from support import run_python
from tenure.testing import Gate, count_calls, fail


def failure_of(action):
    try:
        action()
    except tenure.CUDAError as error:
        return error.code
    return None


def test_an_injection_fails_the_calls_that_it_is_told_to_on_any_thread(rig):
    with fail("cuEventCreate", "CUDA_ERROR_NOT_PERMITTED", after=1, times=2) as injection:
        codes = [on_threads(lambda: failure_of(rig.device.create_event))[0] for _ in range(4)]
    assert (codes, injection.failures) == ([None, 800, 800, None], 2)


def test_an_injection_ends_with_its_block_and_no_sooner(rig):
    with fail("cuEventCreate", 2, times=99):
        with pytest.raises(KeyError), fail("cuEventCreate", 3, times=99), count_calls():
            raise KeyError(failure_of(rig.device.create_event))
        assert failure_of(rig.device.create_event) == 2
    assert failure_of(rig.device.create_event) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cuMemFree_v2"], "cannot fail 'cuMemFree_v2'"),
        (["cuEventCreate", 0], "other than CUDA_SUCCESS"),
        (["cuEventCreate", "OOM"], "no error named 'OOM'"),
        (["cuEventCreate", 1, -1], "must not be negative"),
    ],
)
def test_a_bad_injection_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause), fail(*arguments):
        pass


@pytest.mark.unbatched
def test_calls_are_counted_on_this_thread_alone(rig):
    with count_calls() as calls:
        rig.launch(rig.a, "fill", rig.result, 1)
        on_threads(rig.device.create_event)
    assert calls == {"cuLaunchKernelEx": 1}


def test_a_gate_holds_streams_until_it_opens_and_can_be_shut_again(rig):
    with Gate() as gate:
        for value in (1, 2):
            gate.shut(rig.a)
            gate.shut(rig.b)
            rig.launch(rig.a, "fill", rig.result, value)
            assert (rig.a.record().is_done, rig.b.record().is_done, rig.results()) == (
                False,
                False,
                {value - 1},
            )
            gate.open()
            rig.a.sync()
            assert rig.results() == {value}
        gate.shut(rig.a)
    rig.a.sync()
    assert (gate.timed_out, repr(gate)) == (False, "<Gate>")


def test_a_gate_that_is_forgotten_times_out_and_says_so(rig):
    gate = Gate(timeout=0.01)
    gate.shut(rig.a)
    rig.a.sync()
    assert (gate.timed_out, repr(gate)) == (True, "<Gate timed out>")
    with pytest.raises(ValueError, match="timeout must be more than zero"):
        Gate(float("nan"))


USERS_TESTS = """
    import pytest
    import tenure
    from support import Owner, Rig

    KEPT = []

    @pytest.fixture(scope="module")
    def rig():
        return Rig()

    @pytest.fixture
    def buffer(rig):
        return rig.filled(1)

    def test_with_fixtures(rig, buffer):
        rig.launch(rig.a, "fill", buffer, 2)

    @pytest.fixture(scope="module")
    def delay():
        return tenure.testing.Gate(timeout=0.3)

    def test_with_the_gate(rig, gate):
        gate.shut(rig.a)
        assert not rig.a.record().is_done

    def test_with_a_cycle_whose_work_outlasts_it(rig, delay):
        holder = Owner(rig.device.allocate(1024, stream=rig.a))
        holder.cycle = tenure.Buffer.from_handle(holder.memory.handle, 1024, owner=holder)
        delay.shut(rig.a)
        rig.launch(rig.a, "fill", holder.cycle, 1)

    def test_that_leaks(rig):
        KEPT.append(rig.device.allocate(5000, stream=rig.a))

    def test_after_a_leak(rig):
        pass

    @pytest.mark.tenure_allow_leaks
    def test_that_may_leak(rig):
        KEPT.append(rig.filled(1))

    def test_that_fails_by_itself(buffer):
        raise KeyError("mine")

    def test_after_a_failure(rig):
        pass
"""


@pytest.mark.parametrize("options", [[], ["--tenure-leaks"]], ids=["off", "on"])
def test_the_plugin_fails_the_test_that_leaks_and_only_when_asked(tmp_path, options):
    (tmp_path / "test_users.py").write_text(textwrap.dedent(USERS_TESTS))
    arguments = [str(tmp_path), "-p", "tenure.pytest_plugin", "-p", "no:cacheprovider", "-q", *options]
    result = run_python("import pytest; pytest.main()", *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    failed = re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", result.stdout, re.MULTILINE)
    assert failed == ["test_that_leaks"] * len(options) + ["test_that_fails_by_itself"], result.stdout
    assert bool(re.search(r"live +Buffer +4.9 KiB +a handle", result.stdout)) == bool(options)
