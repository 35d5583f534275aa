import pytest
from race_programs import SOURCE

import tenure


@pytest.fixture(scope="session")
def ptx(tmp_path_factory):
    pathfinder = pytest.importorskip("cuda.pathfinder")
    folders = [pathfinder.find_nvidia_header_directory(name) for name in ("cccl", "cudart")]
    if None in folders:
        pytest.skip("needs CUDA's headers")
    options = tenure.ProgramOptions(name=SOURCE.name, arch="sm_90", lineinfo=True, include_path=folders)
    path = tmp_path_factory.mktemp("races") / "kernels.ptx"
    path.write_bytes(tenure.Program(SOURCE.read_text(), "c++", options).compile("ptx").code)
    return path
