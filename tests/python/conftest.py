import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import tenure
from remote import SHARED, Remote
from support import ON_SIMULATOR, Rig

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # A job in the background starts with Ctrl-C ignored, and would hand that on to its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # What is imported by now never dies, and each test's collections are far quicker without it.
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and ON_SIMULATOR:
        pytest.skip("needs a real GPU")
    if item.get_closest_marker("sim") and not ON_SIMULATOR:
        pytest.skip("needs the simulator")
    if item.get_closest_marker("unbatched") and os.environ.get("TENURE_BATCH", "0") != "0":
        pytest.skip("needs streams that do not batch")


@pytest.fixture
def rig():
    """A fresh Rig. Afterwards its gate is opened, and whatever the test has dropped must be within reach."""
    rig = Rig()
    yield rig
    rig.open()
    gc.collect()
    rig.device.sync()
    assert tenure.drain() == []


@pytest.fixture(scope="module")
def process():
    with Remote() as process:
        yield process
        process.exit()


@pytest.fixture
def other(process, rig):
    """One process for most tests, since a start is slow."""
    yield process
    process("rig.open()")
    process.forget()


@pytest.fixture
def pool(rig):
    """One that other processes can import."""
    with tenure.DeviceMemoryResource(rig.device, SHARED) as pool:
        yield pool
