"""``tenure.report()``."""

import re
from xml.etree import ElementTree

import numpy

import tenure
from kinds import ready
from support import compiled, run_python, settle

ODD_SIZE = 5000


def odd():
    [info] = [info for info in tenure.report() if info.bytes == ODD_SIZE]
    return info


def test_a_buffer_is_live_then_parked_then_cached_then_gone(rig):
    buffer = rig.device.allocate(ODD_SIZE, stream=rig.a)
    rig.a.sync()
    assert (odd().kind, odd().state, odd().handles, odd().held_by) == ("Buffer", "live", 1, ["a handle"])
    assert repr(odd()) == "<live Buffer of 4.9 KiB>"
    rig.shut(rig.b)
    rig.launch(rig.b, "fill", buffer, 1)
    del buffer
    assert (odd().state, odd().handles, odd().streams) == ("parked", 0, [rig.b.handle])
    assert odd().held_by == [f"work on stream {rig.b.handle:#x}"]
    rig.open()
    rig.b.sync()
    assert (odd().state, odd().held_by, odd().origin) == ("cached", ["a cache"], "")
    tenure.drain()
    assert ODD_SIZE not in {info.bytes for info in tenure.report()}


def test_an_export_is_named_as_what_holds_its_memory(rig):
    array = numpy.from_dlpack(rig.pinned(ODD_SIZE))
    [holder] = [info for info in tenure.report() if info.id in odd().holders]
    assert (odd().state, odd().handles, holder.kind) == ("live", 0, "export")
    assert odd().held_by[0].startswith("export")
    del array


def test_a_graphs_node_is_named_as_what_holds_its_argument(rig):
    definition = tenure.graph.GraphDefinition()
    definition.launch(rig.config, rig.kernel("fill"), rig.pinned(ODD_SIZE), 1)
    graph = definition.instantiate()
    [node] = [info for info in tenure.report() if info.id in odd().holders]
    assert (odd().held_by, node.held_by) == (["graph node (kernel fill)"], ["Graph", "GraphDefinition"])
    del definition, graph
    tenure.drain()
    assert ODD_SIZE not in {info.bytes for info in tenure.report()}


def test_a_report_keeps_nothing_alive_and_draws_who_holds_whom(rig):
    settle()
    known = {info.id for info in tenure.report()}
    buffer = ready(rig, rig.pool())
    report = tenure.Report(info for info in tenure.report() if info.id not in known)
    block, pool = report
    assert str(report).splitlines() == [
        "state  kind                  name  size     held by",
        "live   Buffer                      1.0 KiB  a handle",
        "live   DeviceMemoryResource                 Buffer",
        "2 live (1.0 KiB)",
    ]
    edges = re.findall(r"(\S+) -> (\S+)", report.to_dot())
    assert edges == [('"handles"', f"r{block.id}"), (f"r{block.id}", f"r{pool.id}")]
    del buffer
    tenure.drain()
    assert {info.id for info in tenure.report()} == known
    assert str(tenure.Report()) == "no resources"


def test_a_users_name_stays_text_in_every_form(rig):
    name = '<b x="1">&amp; \\N $é$\n\x1b'
    code = tenure.ObjectCode.from_cubin(compiled().code, name=name)
    report = tenure.Report(info for info in tenure.report() if info.name == code.name)
    shown = '<b x="1">&amp; \\N $é$\\x0a\\x1b'
    assert shown in str(report).splitlines()[1]
    table = ElementTree.fromstring(report._repr_html_())
    assert {element.tag for element in table.iter()} == {"table", "caption", "tr", "th", "td"}
    assert shown in [cell.text for cell in table.iter("td")]
    assert r"\n<b x=\"1\">&amp;amp; \\N $é$\\x0a\\x1b" in report.to_dot()


def test_with_tracing_each_resource_shows_the_line_that_made_it():
    script = """\
        import tenure
        device = tenure.Device()
        stream = device.create_stream()
        device.allocate(5000, stream=stream)
        reused = device.allocate(5000, stream=stream)
        event = stream.record()
        print(sorted(f"{info.kind} {info.origin}" for info in tenure.report()))
        print("made at" in str(tenure.report()), "<string>:5" in tenure.report().to_dot())
    """
    result = run_python(script, TENURE_TRACE="1")
    assert result.stdout.splitlines() == [
        "['Buffer <string>:5', 'Event <string>:6', 'Stream <string>:3']",
        "True True",
    ]
