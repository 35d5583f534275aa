"""The pytest plugin: ``--tenure-leaks``, ``--tenure-races`` and the ``gate`` fixture.

Without them, it does nothing.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Generator, Iterator

import pytest
from _pytest.runner import runtestprotocol

import tenure
from tenure import _core
from tenure._leaks import left_behind
from tenure._simulator import keep_devices_visible


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add ``--tenure-leaks`` and ``--tenure-races``."""
    parser.getgroup("tenure").addoption(
        "--tenure-leaks", action="store_true", help="fail each test that leaves a Tenure resource behind"
    )
    parser.getgroup("tenure").addoption(
        "--tenure-races", action="store_true", help="run on the simulator, and fail a test that has a race"
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Choose the simulator and its checks, before a conftest.py can load a driver."""
    if early_config.known_args_namespace.tenure_races:
        os.environ.update(TENURE_DRIVER="sim", TENURE_SIM_CHECK="races")
        keep_devices_visible(os.environ)


def pytest_configure(config: pytest.Config) -> None:
    """Watch for leaks and races, if that was asked for."""
    config.addinivalue_line("markers", "tenure_allow_leaks: exempt the test from --tenure-leaks")
    if config.getoption("tenure_leaks"):
        config.pluginmanager.register(_LeakCheck())
    if config.getoption("tenure_races"):
        if os.environ.get("TENURE_SIM_CHECK") != "races":
            raise pytest.UsageError("--tenure-races needs the plugin to be installed, or to be named with -p")
        config.pluginmanager.register(_RaceCheck())


@pytest.fixture
def gate() -> Iterator[_core.Gate]:
    """A ``tenure.testing.Gate``: ``shut(stream)`` holds a stream until ``open()`` or the test's end."""
    with _core.Gate() as gate:
        yield gate
    if gate.timed_out:
        pytest.fail(
            "the gate timed out: the test waited for a stream that it had shut, or for the whole device, "
            "as the first launch of a kernel that was made after shut() does",
            pytrace=False,
        )


class _RaceCheck:
    # A report comes to light in a synchronization, which the test itself may never make.
    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        try:
            for device in tenure.Device.get_all_devices():
                device.sync()
        except tenure.CUDAError as error:
            item.session.shouldfail = f"the device cannot be used after the report in {item.name}"
            raise pytest.fail.Exception(str(error), pytrace=False) from None


class _LeakCheck:
    def __init__(self) -> None:
        self.known: set[int] = set()
        self.snapshots: list[_core.Snapshot] = []

    def accept_what_exists(self) -> None:
        self.snapshots.append(_core.Snapshot())
        self.known.update(self.snapshots[-1].ids)

    # A fixture of a wider scope is set up during the first test that asks for it. Its resources must not
    # count as that test's leaks.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, None]:
        if fixturedef.scope == "function":
            yield
            return
        before = _core.Snapshot()
        made_by_test = set(before.ids) - self.known
        yield
        self.accept_what_exists()
        self.known -= made_by_test

    # Leaks can be judged only after the fixtures are torn down, so the test's reports are delayed until then.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if item.get_closest_marker("tenure_allow_leaks"):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self.known, self.snapshots = set(), []
        self.accept_what_exists()
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        # A failed test is not checked, because its traceback keeps its variables alive.
        if all(report.passed for report in reports) and (left := self.leaks()):
            call = next((report for report in reports if report.when == "call"), reports[-1])
            call.outcome = "failed"
            call.longrepr = f"the test left Tenure resources behind:\n{left}"
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def leaks(self) -> tenure.Report:
        # A release can turn more objects into garbage, so this repeats until the count stops changing.
        left, before = left_behind(self.known), None
        while left and len(left) != before:
            # The collector keeps a cycle for as long as pending work uses it.
            if any(info.streams for info in left):
                _core.wait_for_work()
            gc.collect()
            tenure.drain()
            left, before = left_behind(self.known), len(left)
        return left
