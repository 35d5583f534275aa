import pytest

import tenure

MIB = 1 << 20


@pytest.fixture
def own_pool(rig):
    with tenure.DeviceMemoryResource(rig.device, {"max_size": 256 * MIB}) as pool:
        yield pool


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("reuse_follow_event_dependencies", False),
        ("reuse_allow_opportunistic", False),
        ("reuse_allow_internal_dependencies", False),
        ("release_threshold", 2**64 - 1),
    ],
)
def test_a_setting_reaches_the_pool(own_pool, name, value):
    assert getattr(own_pool.attributes, name) != value
    setattr(own_pool.attributes, name, value)
    assert getattr(own_pool.attributes, name) == value


def test_the_peak_of_use_starts_again_from_the_live_buffers(rig, own_pool):
    attributes = own_pool.attributes
    kept = own_pool.allocate(MIB, stream=rig.a)
    own_pool.allocate(8 * MIB, stream=rig.a)
    rig.a.sync()
    assert attributes.used_mem_high == 9 * MIB
    attributes.used_mem_high = 0
    assert attributes.used_mem_high <= kept.size
    own_pool.allocate(4 * MIB, stream=rig.a)
    assert attributes.used_mem_high == 5 * MIB


def test_the_peak_of_the_reservation_starts_again(rig, own_pool):
    attributes = own_pool.attributes
    own_pool.allocate(MIB, stream=rig.a).close()
    rig.a.sync()
    own_pool.trim()
    assert attributes.reserved_mem_high > 0
    attributes.reserved_mem_high = 0
    assert attributes.reserved_mem_high == 0


@pytest.mark.parametrize("name", ["used_mem_high", "reserved_mem_high"])
def test_a_peak_takes_only_zero(own_pool, name):
    with pytest.raises(AttributeError, match="only be reset"):
        setattr(own_pool.attributes, name, 1)
