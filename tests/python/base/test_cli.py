import ctypes
import os
import re
import signal
import subprocess
import sys
import textwrap
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenure
from support import ON_SIMULATOR, host, run_python
from tenure import _core
from tenure._cli.histogram import Histogram

TENURE = [sys.executable, "-m", "tenure"]
# An empty TENURE_DRIVER is none, and a real driver is left without devices.
NO_GPU = {"TENURE_DRIVER": "", "CUDA_VISIBLE_DEVICES": ""}


def call(command, stdin=b"", cwd=None, **environment):
    result = subprocess.run(
        command, input=stdin, cwd=cwd, env={**os.environ, **environment}, capture_output=True
    )
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def rows(output):
    return {line[:12].strip(): line[12:] for line in output.splitlines()}


def demo(*arguments, **options):
    """The rows that a demo prints, which must succeed."""
    status, output, errors = call([*TENURE, "demo", *arguments], **options)
    assert status == 0, output + errors
    assert all(line.startswith("Read ") for line in errors.splitlines())
    assert rows(output)["Check"] == "all 256 counts match the host's"
    assert rows(output)["Still alive"] == "nothing"
    return rows(output)


def patched_demo(patch, *arguments):
    script = f"from tenure._cli import demo, main\n{textwrap.dedent(patch)}\nraise SystemExit(main())"
    return run_python(script, "demo", *arguments)


def counts_of(data):
    counts = Counter(data)
    return [counts[byte] for byte in range(256)]


@given(st.binary())
def test_the_host_counts_bytes_as_python_does(data):
    assert _core.count_bytes(data) == counts_of(data)


def test_the_pipeline_counts_slices_of_any_size_and_alignment(rig):
    sizes = [1, 15, 16, 17, 255, 4096, 4099, 65_536, 65_537, 140_001]
    data = Random(1).randbytes(sum(sizes))
    whole = rig.pinned(len(data))
    ctypes.memmove(whole.handle, data, len(data))
    chunks = [whole[sum(sizes[:i]) :][:size] for i, size in enumerate(sizes)]
    histogram = Histogram(rig.device)
    assert histogram.count(chunks) == counts_of(data)
    assert histogram.count(chunks[:1]) == counts_of(data[:1])
    assert histogram.count([]) == [0] * 256


def test_the_pipeline_holds_a_bounded_number_of_chunks(rig):
    size, held = 20_481, []

    def chunks():
        for _ in range(40):
            held.append(sum(entry.bytes == size and entry.state != "cached" for entry in tenure.report()))
            chunk = rig.pinned(size)
            host(chunk, ctypes.c_char)[:] = bytes(size)
            yield chunk

    assert Histogram(rig.device).count(chunks())[0] == 40 * size
    assert 1 <= max(held) <= 16


def test_the_demo_makes_its_own_data():
    printed = demo()
    assert printed["Device"].startswith(tenure.Device(0).name)
    assert re.match(r"[\d.]+ [kMG]B/s", printed["Throughput"])


def test_the_demo_counts_a_file_of_several_chunks_and_an_odd_size(tmp_path):
    repeats = 200_001 if ON_SIMULATOR else 5_000_001
    path = tmp_path / "données 1.bin"
    path.write_bytes(b"\xff\0\xff\n\xff\0\xff" * repeats)
    printed = demo(path)
    assert printed["Input"] == f"{7 * repeats:,} bytes"
    assert printed["Commonest"] == f"0xff ({4 * repeats:,}), 0x00 ({2 * repeats:,}), 0x0a ({repeats:,})"


@pytest.mark.gpu
def test_the_demo_counts_beyond_32_bits(tmp_path):
    size = 2**32 + 5
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(size)
    assert demo(tmp_path / "sparse")["Commonest"] == f"0x00 ({size:,})"


def test_the_demo_takes_an_empty_file():
    assert demo(os.devnull)["Input"] == "0 bytes"


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_the_demo_reads_a_pipe(name):
    assert demo(name, stdin=b"a" * 100_001)["Commonest"] == "0x61 (100,001)"


@pytest.mark.parametrize(("name", "reason"), [("gone", "No such file or directory"), (".", "Is a directory")])
def test_the_demo_names_a_file_that_it_cannot_read(name, reason, tmp_path):
    assert call([*TENURE, "demo", name], cwd=tmp_path) == (1, "", f"tenure: {name}: {reason}\n")


def test_the_demo_fails_on_a_mismatch():
    result = patched_demo("demo.Histogram.count = lambda self, chunks: [len(list(chunks))] * 256", __file__)
    assert result.returncode == 1
    assert "MISMATCH    0x00: 1 on the device, 0 on the host" in result.stdout


def test_the_demo_fails_on_a_leak():
    result = patched_demo("kept = demo.tenure.Device(0).create_event()", __file__)
    assert result.returncode == 1
    assert "Event" in rows(result.stdout)["Still alive"]


def test_a_long_demo_shows_progress():
    result = patched_demo("demo._PROGRESS_SECONDS = 0", __file__)
    assert re.fullmatch(r"Read ([\d.]+ kB) of \1 \(100%\)\n", result.stderr)


def test_ctrl_c_ends_the_demo_quietly():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*TENURE, "demo", "-"], **pipes) as process:
        assert process.stdout.readline().startswith(b"Device")
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, b"")


def test_only_the_demo_picks_the_simulator_where_there_is_no_gpu():
    assert "Running on" in "".join(demo(__file__, **NO_GPU))
    status, output, _ = call([*TENURE, "info"], **NO_GPU)
    assert status == 1
    assert "TENURE_DRIVER=sim" in rows(output)["Driver"]
    assert "libnvrtc" in rows(output)["NVRTC"]


def test_the_demo_never_overrules_a_chosen_driver():
    status, output, errors = call([*TENURE, "demo"], **{**NO_GPU, "TENURE_DRIVER": "cuda"})
    assert (status, output) == (1, "")
    assert re.fullmatch(r"tenure: no .*TENURE_DRIVER=sim\.\n", errors)


def test_info_shows_the_driver_the_devices_and_the_compiler():
    status, output, _ = call([*TENURE, "info"])
    assert status == 0
    assert re.fullmatch(rf"CUDA 1\d\.\d, {re.escape(_core.driver_info()[0])}", rows(output)["Driver"])
    assert re.match(r"1\d\.\d, .*libnvrtc", rows(output)["NVRTC"])
    assert "libnvJitLink" in rows(output)["nvJitLink"]
    assert "libnvvm" in rows(output)["NVVM"]
    for device in tenure.Device.get_all_devices():
        assert rows(output)[f"Device {device.device_id}"].startswith(device.name)


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["run"], ["run", "--sim", "-m"], ["demo", "a", "b"]])
def test_a_wrong_command_line_gets_the_usage(arguments):
    status, output, errors = call([*TENURE, *arguments])
    assert (status, output) == (2, "")
    assert errors.startswith("usage: tenure")


PROGRAM = """
import multiprocessing, os, sys

def work(number):
    return __name__, number + 1

if __name__ == "__main__":
    print(sys.argv, sys.path, __file__, os.environ.get("PYTHONPATH"), input())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(work, [1]))
    raise LookupError("the end")
"""


@pytest.mark.parametrize("options", [[], ["--leaks"]])
@pytest.mark.parametrize(
    "program", [["folder/program.py"], ["-m", "folder.program"]], ids=["script", "module"]
)
def test_run_behaves_as_python_does(options, program, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "program.py").write_text(PROGRAM)
    words = [*program, "--sim", "-m", "--", "two words", "-h"]
    status, output, errors = call([sys.executable, *words], b"typed\n", tmp_path)
    ours = call([*TENURE, "run", *options, *words], b"typed\n", tmp_path)
    assert errors.endswith("LookupError: the end\n")
    assert ours[:2] == (status, output)
    assert ours[2].startswith(errors)


def run_script(folder, options, script, **environment):
    (folder / "script.py").write_text(textwrap.dedent(script))
    return call([*TENURE, "run", *options, "script.py"], cwd=folder, **environment)


def test_run_with_leaks_reports_what_is_alive_and_keeps_the_status(tmp_path):
    script = """import tenure
kept = tenure.Device(0).create_event()
raise SystemExit(7)"""
    status, output, errors = run_script(tmp_path, ["--leaks"], script)
    assert (status, output) == (7, "")
    assert re.search(r"Event.*script\.py:2", errors)


def test_the_options_of_run_combine_and_keep_the_users_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customized = True")
    script = """
        import ctypes, sys
        import cuda.core, tenure
        print(sys.customized, cuda.core.Device is tenure.Device, ctypes.CDLL("libcuda.so.1").cuInit(0))
        print(tenure._core.driver_info()[0].endswith("libtenure_sim.so"))
    """
    path = os.pathsep.join([str(tmp_path), *sys.path])
    status, output, errors = run_script(
        tmp_path, ["--sim", "--leaks", "--as-cuda-core"], script, PYTHONPATH=path, **NO_GPU
    )
    assert (status, output) == (0, "True True 0\nTrue\n"), errors


def test_run_can_make_the_programs_streams_batch(tmp_path):
    script = """
        import tenure
        stream = tenure.Device().create_stream()
        tenure.Device().allocate(4, stream=stream).fill(0, stream=stream)
        stream.sync()
        print(stream.batch_counters.direct)
    """
    assert run_script(tmp_path, ["--batch"], script, TENURE_BATCH="0") == (0, "1\n", "")
