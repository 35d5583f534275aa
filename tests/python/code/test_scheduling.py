"""A launch's priority, and how its clusters are placed."""

import pickle

import pytest

from support import N, compiled
from tenure import LaunchConfig, launch
from tenure.graph import GraphDefinition

URGENT = {"grid": 1, "block": N, "priority": -1, "cluster_scheduling_policy_preference": "SPREAD"}


def scheduling_of(node):
    driver = pytest.importorskip("cuda.bindings.driver")
    names = driver.CUlaunchAttributeID
    _, priority = driver.cuGraphKernelNodeGetAttribute(node.handle, names.CU_LAUNCH_ATTRIBUTE_PRIORITY)
    _, policy = driver.cuGraphKernelNodeGetAttribute(
        node.handle, names.CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
    )
    return priority.priority, int(policy.clusterSchedulingPolicyPreference)


def test_both_count_in_equality_and_in_pickles(rig):
    config = LaunchConfig(**URGENT)
    assert pickle.loads(pickle.dumps(config)) == config
    assert config != LaunchConfig(**{**URGENT, "priority": None})
    assert config != LaunchConfig(**{**URGENT, "cluster_scheduling_policy_preference": "DEFAULT"})


@pytest.mark.parametrize("more", [{}, {"cluster": 1, "programmatic_stream_serialization": True}])
def test_a_launch_with_both_runs(rig, more):
    launch(rig.a, LaunchConfig(**URGENT, **more), compiled().get_kernel("fill"), rig.result, 3)
    rig.a.sync()
    assert rig.results() == {3}


def test_a_captured_launch_gives_both_to_its_node(rig):
    builder = rig.a.create_graph_builder().begin_building()
    launch(builder, LaunchConfig(**URGENT), compiled().get_kernel("fill"), rig.result, 3)
    (node,) = builder.end_building().graph_definition.nodes()
    assert scheduling_of(node) == (-1, 1)


def test_a_node_takes_both_when_it_is_added_and_when_it_is_updated(rig):
    kernel, definition = compiled().get_kernel("fill"), GraphDefinition()
    node = definition.launch(LaunchConfig(**URGENT), kernel, rig.result, 3)
    assert scheduling_of(node) == (-1, 1)
    node.update(config=LaunchConfig(**{**URGENT, "priority": -2}))
    assert scheduling_of(node) == (-2, 1)
    balanced = LaunchConfig(**{**URGENT, "cluster_scheduling_policy_preference": "LOAD_BALANCING"})
    node.update(config=balanced, kernel=kernel, args=(rig.result, 4))
    assert scheduling_of(node) == (-1, 2)
    definition.instantiate({"use_node_priority": True}).launch(rig.a)
    rig.a.sync()
    assert rig.results() == {4}


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        ("priority", 1, ValueError, "outside this device's range"),
        ("priority", "high", TypeError, "priority must be an integer"),
        ("cluster_scheduling_policy_preference", "spread", ValueError, "'SPREAD'"),
    ],
)
def test_a_wrong_value_is_refused_and_changes_nothing(rig, field, value, error, message):
    config = LaunchConfig(**URGENT)
    with pytest.raises(error, match=message):
        setattr(config, field, value)
    assert config == LaunchConfig(**URGENT)
