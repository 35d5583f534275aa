"""Whether the compilers, the driver and the devices fit together.

Run as a program, this prints the major version of CUDA whose compilers the machine needs.
"""

from collections.abc import Iterator
from contextlib import suppress

import tenure
from tenure import _core, system

_WHEELS = {12: "nvidia-cuda-nvrtc-cu12 nvidia-nvjitlink-cu12", 13: "nvidia-cuda-nvrtc nvidia-nvjitlink"}
_OLDEST_DRIVER = (12, 4)
_OLDEST_DEVICE_OF_CUDA13 = (7, 5)
# Maps a compute capability to the first NVRTC that compiles for it, where that is later than 12.4.
_FIRST_NVRTC = {
    (10, 0): (12, 8),
    (10, 1): (12, 8),
    (12, 0): (12, 8),
    (10, 3): (12, 9),
    (12, 1): (12, 9),
    (11, 0): (13, 0),
}


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def problems() -> Iterator[str]:
    """Each misfit, with its cure."""
    driver = system.get_user_mode_driver_version()
    nvrtc, nvjitlink = _core.nvrtc_info()[1], _core.nvjitlink_info()[1]
    cure = f"Run: pip install --upgrade {_WHEELS[_core._suitable_cuda_major()]}"
    if driver < _OLDEST_DRIVER:
        yield f"Tenure needs a driver for CUDA {_dotted(_OLDEST_DRIVER)} or later. Upgrade the driver."
    elif max(nvrtc, nvjitlink)[0] > driver[0]:
        newest = f"NVRTC {_dotted(nvrtc)}" if nvrtc[0] > driver[0] else f"nvJitLink {_dotted(nvjitlink)}"
        yield f"A driver for CUDA {_dotted(driver)} cannot run what {newest} makes. {cure}"
    elif nvjitlink < nvrtc:
        yield f"nvJitLink {_dotted(nvjitlink)} cannot link what NVRTC {_dotted(nvrtc)} makes. {cure}"
    for capability in sorted({device.compute_capability for device in tenure.Device.get_all_devices()}):
        too_old = nvrtc >= (13, 0) and capability < _OLDEST_DEVICE_OF_CUDA13
        if too_old or nvrtc < _FIRST_NVRTC.get(capability, nvrtc):
            target = f"compute capability {_dotted(capability)}"
            yield f"NVRTC {_dotted(nvrtc)} cannot compile for {target}. {cure}"


if __name__ == "__main__":
    with suppress(tenure.CUDAError):
        _core.driver_info()
    print(_core._suitable_cuda_major())
