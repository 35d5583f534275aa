"""The options of compiling and linking. A dict of the fields will do in place of each."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

from tenure import _core

_Path = str | PathLike[str]
_Macro = str | tuple[str, str]


def _describe(options: Any) -> str:
    given = ((field.name, getattr(options, field.name)) for field in fields(options))
    shown = ", ".join(f"{name}={value!r}" for name, value in given if value is not None)
    return f"{type(options).__name__}({shown})"


@dataclass
class ProgramOptions:
    """Options for ``Program``. None leaves a choice to the compiler.

    A field that takes a list takes a single item too, and one that takes a path takes a ``pathlib.Path``.
    False turns either kind off.

    Attributes:
        name: Names the source in messages, and the result. Quoted includes are looked for in its folder part.
        arch: Such as ``"sm_90"``, or ``"compute_90"`` for PTX alone. The default is the current device's.
        relocatable_device_code: Leave undefined symbols for a ``Linker`` to resolve.
        extensible_whole_program: Optimize as a whole program, but allow calls to the device runtime.
        debug: Emit debug information, and optimize only if ``device_code_optimize`` is set.
        lineinfo: Emit line numbers, for profilers and sanitizers.
        device_code_optimize: Optimize even with ``debug``.
        ptxas_options: Flags for the assembler, such as ``"-v"``.
        max_register_count: The most registers that a thread may use.
        ftz: Treat subnormal floats as zero.
        prec_sqrt: Round a float's square root correctly.
        prec_div: Round a division of floats correctly.
        fma: Fuse a multiplication and an addition.
        use_fast_math: Trade accuracy for speed in all of the four above, and in the math functions.
        extra_device_vectorization: Try harder to vectorize.
        link_time_optimization: Make LTO IR. Compiling to ``"ltoir"`` implies it.
        gen_opt_lto: Optimize the LTO IR before it is linked.
        define_macro: ``"NAME"``, ``"NAME=VALUE"``, ``("NAME", "VALUE")``, or a list of those.
        undefine_macro: Macros to forget.
        include_path: Folders of headers.
        use_bundled_headers: Unpack NVRTC's own CUDA headers into the user's cache folder, and search them.
        pre_include: Headers to read before the source.
        no_source_include: Do not search the folder part of ``name``.
        std: The dialect, such as ``"c++20"``.
        builtin_move_forward: Define ``std::move`` and ``std::forward`` without a header.
        builtin_initializer_list: Define ``std::initializer_list`` without a header.
        disable_warnings: Log no warnings.
        restrict: Promise that no two pointer parameters of a kernel overlap.
        device_as_default_execution_space: Read a function without a qualifier as ``__device__``.
        device_int128: Allow ``__int128``.
        optimization_info: The optimization to log, such as ``"inline"``.
        no_display_error_number: Leave the number out of each warning.
        diag_error: Numbers of diagnostics to make errors.
        diag_suppress: Numbers of diagnostics to hide.
        diag_warn: Numbers of diagnostics to make warnings.
        brief_diagnostics: Do not quote the source in diagnostics.
        time: A CSV file for the time that each phase takes, or True to put that in the log.
        split_compile: How many threads optimize. Zero is one for each processor.
        fdevice_syntax_only: Check the source, and make no usable code.
        minimal: Drop textures, the device runtime and other built-ins, to compile sooner.
        no_cache: Bypass the compiler's own cache. It has no bearing on ``compile(cache=)``.
        fdevice_time_trace: A JSON file for a trace of the compilation.
        device_float128: Allow ``__float128``.
        frandom_seed: Stands in for the random numbers in generated names.
        ofast_compile: How much optimization to skip: ``"0"``, ``"min"``, ``"mid"`` or ``"max"``.
        pch: Make and reuse precompiled headers automatically. Like the next six, it needs NVRTC 12.8.
        create_pch: A precompiled header to write.
        use_pch: A precompiled header to read.
        pch_dir: The folder of precompiled headers.
        pch_verbose: Log why a precompiled header could not be used.
        pch_messages: Log when one is made or used.
        instantiate_templates_in_pch: Put templates' instances in it.
        extra_sources: For NVVM, further modules, as ``(name, IR)`` pairs.
        use_libdevice: For NVVM, link NVIDIA's library of math functions.
        numba_debug: Lay out debug information as Numba expects, where the compiler can.
    """

    name: str | None = "default_program"
    arch: str | None = None
    relocatable_device_code: bool | None = None
    extensible_whole_program: bool | None = None
    debug: bool | None = None
    lineinfo: bool | None = None
    device_code_optimize: bool | None = None
    ptxas_options: str | Sequence[str] | None = None
    max_register_count: int | None = None
    ftz: bool | None = None
    prec_sqrt: bool | None = None
    prec_div: bool | None = None
    fma: bool | None = None
    use_fast_math: bool | None = None
    extra_device_vectorization: bool | None = None
    link_time_optimization: bool | None = None
    gen_opt_lto: bool | None = None
    define_macro: _Macro | Sequence[_Macro] | None = None
    undefine_macro: str | Sequence[str] | None = None
    include_path: _Path | Sequence[_Path] | None = None
    use_bundled_headers: bool | None = None
    pre_include: _Path | Sequence[_Path] | None = None
    no_source_include: bool | None = None
    std: str | None = None
    builtin_move_forward: bool | None = None
    builtin_initializer_list: bool | None = None
    disable_warnings: bool | None = None
    restrict: bool | None = None
    device_as_default_execution_space: bool | None = None
    device_int128: bool | None = None
    optimization_info: str | None = None
    no_display_error_number: bool | None = None
    diag_error: int | Sequence[int] | None = None
    diag_suppress: int | Sequence[int] | None = None
    diag_warn: int | Sequence[int] | None = None
    brief_diagnostics: bool | None = None
    time: _Path | bool | None = None
    split_compile: int | None = None
    fdevice_syntax_only: bool | None = None
    minimal: bool | None = None
    no_cache: bool | None = None
    fdevice_time_trace: _Path | None = None
    device_float128: bool | None = None
    frandom_seed: str | None = None
    ofast_compile: str | None = None
    pch: bool | None = None
    create_pch: _Path | None = None
    use_pch: _Path | None = None
    pch_dir: _Path | None = None
    pch_verbose: bool | None = None
    pch_messages: bool | None = None
    instantiate_templates_in_pch: bool | None = None
    extra_sources: Sequence[tuple[str, str | bytes | bytearray]] | None = None
    use_libdevice: bool | None = None
    numba_debug: bool | None = None

    def __post_init__(self) -> None:
        if self.name is None:
            self.name = "default_program"
        if self.arch is None:
            self.arch = f"sm_{_core.Device().arch}"
        _core._check_program_options(self)

    def as_bytes(self, backend: str, target_type: str | None = None) -> list[bytes]:
        """The command line for ``"nvrtc"`` or ``"nvvm"``. Raises CUDAError for an option that NVVM lacks."""
        return _core._program_flags(self, str(backend).lower(), target_type)

    def __repr__(self) -> str:
        return _describe(self)


@dataclass
class LinkerOptions:
    """Options for ``Linker``. None leaves a choice to the linker. One item will do for a list.

    Attributes:
        name: Names the result.
        arch: Such as ``"sm_90"``. The default is the current device's.
        max_register_count: The most registers that a thread may use.
        time: Put the time that each phase takes in the info log.
        verbose: Put each step in the info log.
        link_time_optimization: Optimize across the inputs that are LTO IR, which cannot be linked without.
        ptx: Stop at PTX. Every input must then be LTO IR.
        optimization_level: 0 or 3.
        debug: Emit debug information.
        lineinfo: Emit line numbers, for profilers and sanitizers.
        ftz: Treat subnormal floats as zero.
        prec_div: Round a division of floats correctly.
        prec_sqrt: Round a float's square root correctly.
        fma: Fuse a multiplication and an addition.
        kernels_used: The kernels to keep. Others may be removed.
        variables_used: The variables to keep. Others may be removed.
        optimize_unused_variables: Remove the variables that no device code uses.
        ptxas_options: Flags for the assembler, such as ``"-v"``.
        split_compile: How many threads optimize. Zero is one for each processor.
        split_compile_extended: The same with more of the work split, which may make slower code. For LTO.
        no_cache: Bypass the linker's own cache.
        numba_debug: Deprecated, and ignored. It belongs in ``ProgramOptions``.
        incremental: Leave symbols unresolved, for a later ``Linker``. Needs nvJitLink 13.2.
    """

    name: str | None = "<default linker>"
    arch: str | None = None
    max_register_count: int | None = None
    time: bool | None = None
    verbose: bool | None = None
    link_time_optimization: bool | None = None
    ptx: bool | None = None
    optimization_level: int | None = None
    debug: bool | None = None
    lineinfo: bool | None = None
    ftz: bool | None = None
    prec_div: bool | None = None
    prec_sqrt: bool | None = None
    fma: bool | None = None
    kernels_used: str | Sequence[str] | None = None
    variables_used: str | Sequence[str] | None = None
    optimize_unused_variables: bool | None = None
    ptxas_options: str | Sequence[str] | None = None
    split_compile: int | None = None
    split_compile_extended: int | None = None
    no_cache: bool | None = None
    numba_debug: bool | None = None
    incremental: bool | None = None

    def __post_init__(self) -> None:
        if self.numba_debug is not None:
            message = "numba_debug does nothing in LinkerOptions; set it in ProgramOptions"
            warnings.warn(message, DeprecationWarning, stacklevel=3)

    def as_bytes(self, backend: str = "nvjitlink") -> list[bytes]:
        """The command line for nvJitLink."""
        if backend.lower() != "nvjitlink":
            raise ValueError(f"LinkerOptions are flags only for the backend 'nvjitlink', not {backend!r}")
        return _core._linker_flags(self)

    def __repr__(self) -> str:
        return _describe(self)
