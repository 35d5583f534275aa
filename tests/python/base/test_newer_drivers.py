"""What a driver has only after CUDA 13.0."""

import pytest

import tenure
from support import compiled, run_python
from tenure.graph import GraphDefinition


@pytest.mark.parametrize(
    ("version", "read"),
    [
        (13010, lambda: GraphDefinition().id),
        (13010, lambda: GraphDefinition().instantiate().id),
        (13010, lambda: GraphDefinition().empty().local_id),
        (13010, lambda: GraphDefinition().empty().tools_id),
        (13030, lambda: compiled().get_kernel("fill").attributes.device_node_update_supported),
    ],
)
def test_an_older_driver_is_told_which_one_is_needed(rig, version, read):
    if tenure._core.driver_info()[1] >= version:
        assert isinstance(read(), int)
        return
    with pytest.raises(
        tenure.CUDAError, match=f"needs a driver for CUDA 13.{version % 100 // 10} or later"
    ) as caught:
        read()
    assert isinstance(caught.value, NotImplementedError)


@pytest.mark.sim
def test_a_newer_driver_numbers_graphs_and_nodes():
    script = """
        from support import compiled
        from tenure.graph import GraphDefinition
        first, second = GraphDefinition(), GraphDefinition()
        nodes = [first.empty(), first.empty(), second.empty()]
        assert len({first.id, second.id, first.instantiate().id, first.id}) == 3
        assert [node.local_id for node in nodes] == [0, 1, 0]
        assert len({node.tools_id for node in nodes}) == 3
        assert compiled().get_kernel("fill").attributes.device_node_update_supported is False
    """
    done = run_python(script, TENURE_SIM_DRIVER_VERSION="13030")
    assert (done.returncode, done.stderr) == (0, "")
