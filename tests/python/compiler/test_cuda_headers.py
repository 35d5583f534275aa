"""CUDA's own headers, which need no include_path."""

import os
import shutil
from pathlib import Path

import pytest

import tenure
from compiling import STORE, program, stored
from support import run_python
from tenure.utils import InMemoryProgramCache, make_program_cache_key

USES = {
    "cuda_fp16.h": "__half2float(__float2half(x)) * 2",
    "cuda_runtime.h": "cudaSuccess + 42",
    "cuda_bf16.h": "__bfloat162float(__float2bfloat16(x)) * 2",
    "cooperative_groups.h": "cooperative_groups::this_thread_block().group_index().x + 42",
    "mma.h": "nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float>::num_elements + 34",
    "cuda/std/array": "(cuda::std::array<int, 2>{1, 42})[1]",
    "cub/block/block_reduce.cuh": "sizeof(cub::BlockReduce<int, 32>::TempStorage) ? 42 : 0",
    "thrust/iterator/counting_iterator.h": "thrust::counting_iterator<int>(40)[2]",
}
NVRTC, (MAJOR, MINOR) = tenure._core.nvrtc_info()


@pytest.mark.parametrize("header", USES)
def test_a_header_of_cuda_needs_no_path(rig, header):
    source = f"#include <{header}>\n" + STORE.replace("VALUE", USES[header])
    assert stored(rig, program(source).compile("cubin")) == 42


@pytest.mark.parametrize(("header", "instead"), [("stdint.h", "cstdint"), ("type_traits", "type_traits")])
def test_the_error_for_a_standard_header_names_the_one_to_use(header, instead):
    with pytest.raises(tenure.CUDAError, match=f"Include <cuda/std/{instead}> in its place"):
        program(f"#include <{header}>").compile("ptx")


def test_the_error_for_cubs_host_code_names_what_to_include(tmp_path):
    # It stands in for the real header, which takes seconds and fails in another way in each version.
    (tmp_path / "cub/device").mkdir(parents=True)
    (tmp_path / "cub/device/sum.cuh").write_text("__host__ void sum() {}\n#include <cstdint>\n")
    with pytest.raises(tenure.CUDAError, match="Include only the parts that kernels use"):
        program("#include <cub/device/sum.cuh>", include_path=tmp_path).compile("ptx")


def test_the_users_folders_come_first(rig, tmp_path):
    (tmp_path / "cuda_fp16.h").write_text("#define VALUE 7\n")
    assert stored(rig, program(f"#include <cuda_fp16.h>\n{STORE}", include_path=tmp_path).compile("ptx")) == 7


def test_source_with_cccl_is_cached():
    cache = InMemoryProgramCache()
    source = "#include <thrust/tuple.h>\n#include <cub/block/block_reduce.cuh>\n"
    key = make_program_cache_key(code=source, code_type="c++", options={"arch": "sm_90"}, target_type="ptx")
    cache[key] = b".version 7.0\n// From the cache.\n"
    assert program(source, arch="sm_90").compile("ptx", cache=cache).code == cache[key]


@pytest.mark.parametrize("name", ["vector_types.h", "nv/target", "named_by_a_macro.h"])
def test_the_key_covers_a_file_of_the_users_that_cudas_headers_may_include(tmp_path, name):
    options = {"arch": "sm_90", "include_path": tmp_path, "define_macro": "CONFIG=<named_by_a_macro.h>"}
    (tmp_path / "nv").mkdir()
    keys = set()
    for text in ("// one", "// two"):
        (tmp_path / name).write_text(text)
        keys.add(
            make_program_cache_key(
                code="#include <cuda_fp16.h>", code_type="c++", options=options, target_type="ptx"
            )
        )
    assert len(keys) == 2


@pytest.fixture(scope="module")
def lone_nvrtc(tmp_path_factory):
    """Runs a script with a copy of NVRTC that has no headers beside it."""
    folder = tmp_path_factory.mktemp("nvrtc") / "lib"
    folder.mkdir()
    copy = shutil.copy(NVRTC, folder)
    for builtins in Path(NVRTC).parent.glob("libnvrtc-builtins.so.*"):
        (folder / builtins.name).symlink_to(builtins)
    start = f"""
        import ctypes; ctypes.CDLL({copy!r})
        import tenure, tenure.utils
        def compile(source, **more):
            return tenure.Program(source, "c++", {{"arch": "sm_90"}}).compile("ptx", **more)
    """

    def run(script, **environment):
        result = run_python(start + script, **{name: str(value) for name, value in environment.items()})
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    yield run
    os.unlink(copy)


def toolkit(root, minor, value):
    for name in ("cccl/cub/version.cuh", "crt/mma.h", "cuda_runtime_api.h", "inner.h", "outer.h"):
        (root / "include" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "include" / name).touch()
    (root / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {MAJOR * 1000 + minor * 10}\n")
    (root / "include/outer.h").write_text('#include "inner.h"\n')
    (root / "include/inner.h").write_text(f"__device__ int value = {value};\n")
    return root


def test_headers_of_nvrtcs_version_are_chosen_and_an_upgrade_of_them_is_compiled_again(lone_nvrtc, tmp_path):
    script = f"""
        cache = tenure.utils.FileStreamProgramCache({str(tmp_path / "cache")!r})
        print(compile("#include <outer.h>", cache=cache).code.decode())
    """
    other = toolkit(tmp_path / "other", MINOR + 1, 1111)
    for value in (2222, 33333):
        same = toolkit(tmp_path / "same", MINOR, value)
        assert f"value = {value}" in lone_nvrtc(script, CUDA_HOME=other, CUDA_PATH=same)


@pytest.mark.skipif((MAJOR, MINOR) < (13, 3), reason="needs an NVRTC with headers of its own")
def test_nvrtcs_own_headers_come_before_those_of_another_version(lone_nvrtc, tmp_path):
    script = """
        compile("#include <cuda_fp16.h>\\n#include <cuda/std/version>")
        compile("#if __has_include(<outer.h>)\\n#error\\n#endif")
    """
    lone_nvrtc(script, CUDA_HOME=toolkit(tmp_path / "other", MINOR + 1, 1), XDG_CACHE_HOME=tmp_path)
