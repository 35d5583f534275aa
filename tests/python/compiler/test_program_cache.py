"""The caches as stores of bytes."""

import hashlib
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiling import assert_runs_with_checks
from support import run_python
from tenure import CUDAWarning, ObjectCode
from tenure.utils import FileStreamProgramCache, InMemoryProgramCache, ProgramCacheResource

FORMAT_1 = Path(__file__).parents[2] / "data" / "program-cache"


@pytest.fixture(params=["memory", "disk"])
def make(request, tmp_path):
    if request.param == "memory":
        return InMemoryProgramCache
    return lambda **options: FileStreamProgramCache(tmp_path / "mon càche" / "deep", **options)


def file_of(root, key):
    return root / "v1" / hashlib.sha256(key).hexdigest()


def test_a_cache_maps_keys_to_bytes(make, tmp_path):
    (tmp_path / "code").write_bytes(b"5")
    values = [
        b"",
        bytearray(b"2"),
        memoryview(b"3"),
        ObjectCode.from_cubin(b"4"),
        ObjectCode.from_ptx(tmp_path / "code"),
    ]
    keys = ["é", b"", b"\0/..", "k" * 1000, bytearray(b"a")]
    with make() as cache:
        assert isinstance(cache, ProgramCacheResource)
        cache.update(zip(keys, values, strict=True))
        assert [cache[key] for key in keys] == [b"", b"2", b"3", b"4", b"5"]
        cache.update({"é".encode(): b"new"})
        del cache["a"]
        assert (len(cache), cache.get("é"), cache.get("a"), cache.get("a", b"or")) == (4, b"new", None, b"or")
        for use in (cache.__getitem__, cache.__delitem__):
            with pytest.raises(KeyError, match="absent"):
                use("absent")
        assert type(cache).__name__ in repr(cache)
    cache.close()
    cache.clear()
    assert (len(cache), cache.get("é")) == (0, None)


def test_a_limit_forgets_what_was_used_longest_ago(make):
    cache = make(max_size_bytes=300)
    cache.update(dict.fromkeys("abc", b"x" * 100))
    cache["c"] = cache["a"]
    cache["d"] = b"x" * 100
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]
    cache["c"] = b"x" * 301
    assert [key for key in "abcd" if cache.get(key)] == ["a", "d"]


def test_wrong_arguments_are_named(make):
    for limit, error in [(0, ValueError), (-1, ValueError), ("1", TypeError)]:
        with pytest.raises(error, match="max_size_bytes must be positive|integer"):
            make(max_size_bytes=limit)
    with pytest.raises(TypeError, match="key must be a str or bytes, got int"):
        make().get(1)
    with pytest.raises(TypeError, match="value must be bytes-like or an ObjectCode, got str"):
        make()["a"] = "text"


def test_threads_see_only_whole_values(make):
    cache, values = make(max_size_bytes=5000), [bytes([n]) * 2000 for n in range(4)]

    def churn(value):
        for round in range(40):
            cache[str(round % 3)] = value
            assert cache.get(str((round + 1) % 3)) in [*values, None]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, values))
    assert len(cache) <= 2


def test_processes_never_see_an_entry_half_written(tmp_path):
    script = """
        import os, sys
        from tenure.utils import FileStreamProgramCache
        cache, values = FileStreamProgramCache(sys.argv[1]), [bytes([n]) * 5000 for n in range(4)]
        cache["key"] = values[0]
        os.fork(), os.fork()
        for round in range(30):
            cache["key"] = values[(os.getpid() + round) % 4]
            assert cache["key"] in values
        os.write(1, b"ok")
    """
    result = run_python(script, tmp_path)
    assert (result.stdout, result.stderr) == ("ok" * 4, "")
    assert list((tmp_path / "v1").iterdir()) == [file_of(tmp_path, b"key")]


def test_a_child_can_write_though_another_thread_was_writing_at_the_fork(tmp_path):
    script = """
        import os, signal, sys, threading, warnings
        from tenure.utils import FileStreamProgramCache

        def write():
            while True:
                cache.clear()
                cache["parent"] = b"1"

        warnings.simplefilter("ignore", DeprecationWarning)
        cache = FileStreamProgramCache(sys.argv[1], max_size_bytes=100)
        threading.Thread(target=write, daemon=True).start()
        for _ in range(20):
            if os.fork() == 0:
                signal.alarm(20)
                cache["child"] = b"2"
                os._exit(0)
            assert os.wait()[1] == 0
        os._exit(0)
    """
    result = run_python(script, tmp_path)
    assert result.returncode == 0, result.stderr


def test_the_folder_is_the_users_by_default_and_stays_put(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    FileStreamProgramCache()["a"] = b"1"
    monkeypatch.chdir(tmp_path)
    cache = FileStreamProgramCache("tenure/program-cache", max_size_bytes=10)
    monkeypatch.chdir("/")
    assert cache["a"] == pickle.loads(pickle.dumps(cache))["a"] == b"1"


def test_a_path_that_can_be_no_folder_is_refused():
    with pytest.raises(OSError, match="cannot keep a program cache in.*test_program_cache.py"):
        FileStreamProgramCache(__file__)


@given(key=st.binary(max_size=130), value=st.binary(max_size=130))
def test_a_file_is_as_the_manual_says(tmp_path, key, value):
    FileStreamProgramCache(tmp_path)[key] = value
    file = file_of(tmp_path, key)
    assert (
        file.read_bytes() == b"TENUREPC\1\0\0\0" + hashlib.sha256(file.name.encode() + value).digest() + value
    )


def test_format_1_still_opens(rig, tmp_path):
    """Never write the sample again: it stands for the caches that users have."""
    cache = FileStreamProgramCache(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    assert (len(cache), cache["größe"], cache[b"\0\xff"]) == (3, bytes(range(256)), b"")
    assert b".entry store" in cache["store for sm_90"]
    if rig.device.arch == "90":
        assert_runs_with_checks(rig, ObjectCode.from_cubin(cache["store for sm_90"]))


def test_any_damage_is_a_miss_until_the_entry_is_written_again(tmp_path):
    cache = FileStreamProgramCache(tmp_path)
    cache.update({"a": b"value", "b": b"other"})
    file = file_of(tmp_path, b"a")
    whole = file.read_bytes()
    cut = [whole[:size] for size in range(len(whole))]
    flipped = [whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*cut, *flipped, whole + b"\0", file_of(tmp_path, b"b").read_bytes()]:
        file.write_bytes(damaged)
        assert cache.get("a") is None
    cache["a"] = b"value"
    assert cache["a"] == b"value"


def test_a_folder_that_was_removed_comes_back(tmp_path):
    cache = FileStreamProgramCache(tmp_path / "cache")
    shutil.rmtree(tmp_path / "cache")
    assert (len(cache), cache.get("a")) == (0, None)
    cache["a"] = b"1"
    assert cache["a"] == b"1"


def test_an_entry_that_cannot_be_written_is_dropped_with_one_warning(tmp_path):
    cache = FileStreamProgramCache(tmp_path)
    file_of(tmp_path, b"a").mkdir(parents=True)
    with pytest.warns(CUDAWarning, match="cannot be written: Is a directory"):
        cache["a"] = b"1"
    cache["a"] = b"1"
    assert (cache.get("a"), len(cache), len(list((tmp_path / "v1").iterdir()))) == (None, 0, 1)


def test_only_entries_and_the_drafts_of_dead_writers_are_ever_removed(tmp_path):
    dead, writing = (Path(f"{file_of(tmp_path, b'a')}.{n}.tmp") for n in (1, 2))
    others = [tmp_path / "notes", tmp_path / "v1" / "notes.tmp", tmp_path / "v2" / ("0" * 64)]
    for file in (dead, writing, *others):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"x" * 100)
        os.utime(file, None if file == writing else (0, 0))
    cache = FileStreamProgramCache(tmp_path, max_size_bytes=1)
    cache["a"] = b"1"
    assert len(cache) == 1
    cache.clear()
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == {writing, *others}


@pytest.mark.parametrize(
    ("folder", "inner", "entry"),
    [
        (None, 0o700, 0o600),
        (0o755, 0o700, 0o600),
        (0o770, 0o770, 0o660),
        (0o2750, 0o2750, 0o640),
        (0o777, 0o777, 0o666),
        (0o1777, 0o755, 0o644),
    ],
)
def test_entries_are_the_owners_alone_unless_the_folder_is_shared(tmp_path, folder, inner, entry):
    root = tmp_path / "cache"
    if folder is not None:
        root.mkdir()
        root.chmod(folder)
    FileStreamProgramCache(root)["key"] = b"value"
    (file,) = (root / "v1").iterdir()
    modes = [path.stat().st_mode & 0o7777 for path in (root, file.parent, file)]
    assert modes == [folder or 0o700, inner, entry]


@pytest.mark.parametrize("limit", [1 << 20, 320], ids=["with room", "full"])
def test_a_write_lists_the_folder_only_now_and_then(tmp_path, limit):
    unlimited, cache = (
        FileStreamProgramCache(tmp_path),
        FileStreamProgramCache(tmp_path, max_size_bytes=limit),
    )
    for key in range(320):
        unlimited[f"old {key}"] = b"x"
    # Each listing removes this file, as that of a writer that has died.
    stale, listings = tmp_path / "v1" / f"{'0' * 64}.1.tmp", 0
    for key in range(60):
        stale.touch()
        os.utime(stale, (0, 0))
        cache[f"new {key}"] = b"x"
        listings += not stale.exists()
    assert (listings, len(cache)) == (3, min(limit, 380))


def test_eviction_sees_uses_and_removals_between_two_listings(tmp_path):
    other, cache = FileStreamProgramCache(tmp_path), FileStreamProgramCache(tmp_path, max_size_bytes=160)
    for key in range(159):
        other[str(key)] = b"x"
    cache["a"] = b"x"
    assert other["0"] == b"x"
    del cache["100"]
    cache["b"] = cache["c"] = b"x"
    assert ([key for key in range(159) if other.get(str(key)) is None], len(cache)) == ([1, 100], 160)
