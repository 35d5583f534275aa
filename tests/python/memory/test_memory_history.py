"""Seeing where memory went: statistics, names, the peak and the page."""

from html.parser import HTMLParser

import pytest

import tenure
from support import run_python, settle

MIB = 1 << 20
ODD_NAME = "</title><script>alert('é')</script> & \"more\""
START = """
        import sys, tenure
        device = tenure.Device(0)
        device.set_current()
        stream = device.create_stream()

        def named(name, size, resource=device):
            buffer = resource.allocate(size << 20, stream=stream)
            buffer.name = name
            return buffer
"""


def traced(script, *arguments):
    run = run_python(START + script, *arguments, TENURE_TRACE="1")
    assert run.returncode == 0, run.stderr
    return run.stdout


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.add(data.strip())


def test_the_statistics_follow_a_buffer_through_its_states(rig):
    def change():
        now = tenure.memory_stats()
        assert now.reserved >= now.live + now.parked + now.cached
        return now.live - before.live, now.parked, now.cached

    settle()
    tenure.reset_memory_peaks()
    before = tenure.memory_stats()
    buffer = rig.device.allocate(MIB - 1, stream=rig.a)
    assert change() == (MIB, 0, 0)
    rig.shut(rig.b)
    buffer.record_use(rig.b)
    del buffer
    assert change() == (0, MIB, 0)
    rig.open()
    rig.b.sync()
    assert change() == (0, 0, MIB)
    settle()
    after = tenure.memory_stats()
    assert (after.peak_live - before.live, after.peak_parked, after.peak_cached) == (MIB, MIB, MIB)
    assert 0 < after.lowest_free <= after.free
    tenure.reset_memory_peaks()
    after = tenure.memory_stats()
    assert (after.peak_live, after.peak_parked, after.peak_reserved) == (before.live, 0, after.reserved)


def test_every_kind_of_memory_is_counted_until_it_is_released(rig):
    settle()
    before = tenure.memory_stats().live
    held = [
        rig.pinned(2 * MIB),
        tenure.LegacyManagedMemoryResource().allocate(1),
        tenure.LegacyDeviceMemoryResource(rig.device).allocate(2 * MIB, stream=rig.a),
        tenure.VirtualMemoryResource(rig.device).allocate(2 * MIB),
        rig.device.create_opaque_array({"shape": (2048, 1024), "format": "uint8", "num_channels": 1}),
    ]
    assert tenure.memory_stats().live - before == len(held) * 2 * MIB
    del held
    settle()
    assert tenure.memory_stats().live == before


def test_a_name_is_reported_and_does_not_pass_to_the_blocks_next_buffer(rig):
    buffer = rig.device.allocate(MIB, stream=rig.a)
    buffer.name = "weights"
    assert (buffer.name, buffer[8:].name) == ("weights", "weights")
    assert [info.bytes for info in tenure.report() if info.name == "weights"] == [MIB]
    with pytest.raises(ValueError, match="at most 1024 bytes"):
        buffer.name = "x" * 1025
    with pytest.raises(TypeError):
        buffer.name = 5
    assert buffer.name == "weights"
    del buffer
    assert rig.device.allocate(MIB, stream=rig.a).name == ""


def test_the_history_needs_tracing(tmp_path):
    script = """
        for call in tenure.report_at_peak, lambda: tenure.write_memory_page(sys.argv[1]):
            try:
                call()
            except RuntimeError as error:
                print(error)
        """
    run = run_python(START + script, str(tmp_path / "page.html"), TENURE_TRACE="0")
    assert (run.stdout.count("TENURE_TRACE=1"), list(tmp_path.iterdir())) == (2, [])


def test_tracing_tells_what_was_live_at_the_peak_and_who_holds_what_is_lacking():
    message = traced("""
        kept, passing = named("kept", 1), named("passing", 8)
        del passing
        later = named("later", 2)
        peak = tenure.report_at_peak()
        assert [(info.name, info.bytes >> 20) for info in peak] == [("passing", 8), ("kept", 1)], peak
        [info] = [info for info in tenure.report() if info.name == "kept"]
        assert info.frames == peak[1].frames == ["<string>:8", "<string>:12"], info.frames
        tenure.reset_memory_peaks()
        assert [info.name for info in tenure.report_at_peak()] == ["later", "kept"]

        pool = tenure.DeviceMemoryResource(device, {"max_size": 64 << 20})
        layers = [named("layer", 16, pool) for _ in range(3)]
        try:
            named("too much", 32, pool)
        except tenure.CUDAError as error:
            print(error)
        """)
    assert "The largest holders: 48.0 MiB in 3 x layer at <string>:8; 2.0 MiB in later at" in message


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("", "give buffers a name or set TENURE_TRACE=1"),
        ("small", "The largest holders: 48.0 MiB in 3 x a buffer; 1.0 MiB in small"),
    ],
)
def test_without_tracing_the_largest_holders_include_unnamed_buffers_and_no_code(name, ending):
    script = """
        code = tenure.Program('extern "C" __global__ void nothing() {}', "c++").compile("cubin")
        kernel = code.get_kernel("nothing")
        pool = tenure.DeviceMemoryResource(device, {"max_size": 64 << 20})
        held = [named(sys.argv[1], 1), *(named("", 16, pool) for _ in range(3))]
        try:
            named("too much", 32, pool)
        except tenure.CUDAError as error:
            print(error)
        """
    run = run_python(START + script, name, TENURE_TRACE="0")
    assert run.stdout.rstrip().endswith(ending), (run.stdout, run.stderr)


@pytest.mark.parametrize("name", [None, 5, b"bytes"])
def test_a_name_that_is_not_text_is_refused(rig, name):
    with pytest.raises(TypeError, match="a buffer's name must be a str"):
        rig.result.name = name


def test_the_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    script = """
        held = [named(f"part {index}", 1) for index in range(12)]
        named(sys.argv[2], 8)
        tenure.write_memory_page(sys.argv[1])
        """
    traced(script, str(tmp_path / "page.html"), ODD_NAME)
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert {
        ODD_NAME,
        "up to 8.0 MiB",
        "<string>:8",
        "the other 5",
        "Live at the peak: 20.0 MiB",
    } <= page.texts
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"src", "href"}
