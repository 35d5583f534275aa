"""Prints, as JSON, what ``cuda.core`` makes of each case, and what its API looks like.

It runs twice: on NVIDIA's package, and on Tenure through the alias.
"""

import ast
import copy
import ctypes
import dataclasses
import enum
import functools
import importlib
import io
import json
import os
import pickle
import struct
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
from cuda import core
from cuda.bindings import driver
from differential_api import MODULES, UNEXPORTED, describe_api

KERNELS = (Path(__file__).parent.parent / "kernels.cu").read_text()
# On the simulator only Tenure's own cubins run.
TARGET = "ptx" if os.environ.get("TENURE_DRIVER") == "sim" else "cubin"


@functools.cache
def compiled(target, **options):
    options = core.ProgramOptions(arch=f"sm_{core.Device().arch}", **options)
    return core.Program(KERNELS, "c++", options).compile(target)


@functools.cache
def kernel_named(name):
    return compiled(TARGET).get_kernel(name)


def closed(resource):
    resource.close()
    return resource


def ints(buffer):
    """The first ints of pinned memory, once the device is idle."""
    driver.cuCtxSynchronize()
    return list((ctypes.c_int * 3).from_address(int(buffer.handle)))


class Foreign:
    """Another library's stream."""

    def __init__(self, *answer):
        self.answer = answer

    def __cuda_stream__(self):
        return self.answer


class Counting(core.MemoryResource):
    """A user's memory resource."""

    device_id, is_device_accessible, is_host_accessible = 0, True, False

    def __init__(self):
        self.freed, self.stream = [], None

    def allocate(self, size, *, stream):
        return core.Buffer.from_handle(int(driver.cuMemAlloc(size)[1]), size, mr=self, stream=stream)

    def deallocate(self, ptr, size, *, stream):
        driver.cuMemFree(ptr)
        self.freed.append(size)
        self.stream = stream


# What a case may use by name. Each is made when the case first asks for it.
FIXTURES = {
    "device": "Device(0)",
    "stream": "device.create_stream()",
    "other": "device.create_stream()",
    "event": "stream.record()",
    "timed": "stream.record(options=EventOptions(timing_enabled=True))",
    "buffer": "device.allocate(1024, stream=stream)",
    "pinned": "p = LegacyPinnedMemoryResource().allocate(1024); ctypes.memset(int(p.handle), 0, 1024); p",
    "pool": "DeviceMemoryResource(device, DeviceMemoryResourceOptions(max_size=1 << 25))",
    "shared": "DeviceMemoryResource(device, DeviceMemoryResourceOptions(max_size=1 << 25, ipc_enabled=True))",
    "advisable": "ManagedBuffer.from_handle(int(driver.cuMemAllocManaged(1 << 21, 1)[1]), 1 << 21)",
    "managed": "b = ManagedMemoryResource().allocate(1 << 21, stream=stream); stream.sync(); b",
    "virtual": "VirtualMemoryResource(device)",
    "chunk": "virtual.allocate(1)",
    "exported": "chunk.ipc_descriptor",
    "seen": "[]",
    "host_fn": "seen; type(HOST_COPY_FN)(lambda data: seen.append(data and ctypes.string_at(data, 2)))",
    "config": "LaunchConfig(grid=1, block=2)",
    "code": "compiled(TARGET)",
    "fill": "kernel_named('fill')",
    "program": "Program(KERNELS, 'c++', ProgramOptions(arch='sm_' + device.arch))",
    "linker": "Linker(compiled('ptx'), options=LinkerOptions(arch='sm_' + device.arch))",
    "view": "StridedMemoryView.from_buffer(buffer, (8, 32), dtype=np.dtype('int32'))",
    "array": "device.create_opaque_array(OpaqueArrayOptions((16, 16), 'int32', 1, True))",
    "mipmap": "device.create_mipmapped_array(MipmappedArrayOptions((16, 8), 'float32', 1, 3))",
    "image": "ResourceDescriptor.from_opaque_array(array)",
    "sm": "device.resources.sm",
    "green": "device.create_context(ContextOptions(sm.split(SMResourceOptions(16))[0]))",
    "builder": "device.create_graph_builder().begin_building()",
    "definition": "GraphDefinition()",
    "node": "definition.launch(config, fill, pinned, np.int32(7))",
    "graph": "node; definition.instantiate()",
}


class Names(dict):
    def __missing__(self, name):
        if name in FIXTURES:
            self[name] = evaluate(FIXTURES[name], self)
            return self[name]
        for module in [*MODULES, *UNEXPORTED]:
            if hasattr(module := importlib.import_module(module), name):
                return getattr(module, name)
        return globals()[name]


def evaluate(source, names):
    """Runs statements, and returns the value of the last, if that is an expression."""
    statements = ast.parse(source).body
    last = statements.pop() if isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), "case", "exec"), names)
    return last and eval(compile(ast.Expression(last.value), "case", "eval"), names)


def show(value):
    """The part of a value that is the same in every run."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if value is None or isinstance(value, bool | int | float | str | bytes | np.dtype | np.ndarray):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"{type(value).__name__}({', '.join(map(show, value))})"
    if isinstance(value, dict):
        return f"dict({', '.join(f'{show(key)}: {show(item)}' for key, item in value.items())})"
    return type(value).__name__


def outcome(source):
    """A value, or the classes of an exception from the most specific on."""
    core.Device(0).set_current()
    names = Names(copy=copy, dataclasses=dataclasses, io=io, pickle=pickle, struct=struct, weakref=weakref)
    try:
        return [show(evaluate(source, names))]
    except Exception as error:
        return [f"raises {kind.__name__}" for kind in type(error).__mro__]
    finally:
        if "builder" in names and not names["builder"].is_closed and names["builder"].is_building:
            names["builder"].end_building()
        driver.cuCtxSynchronize()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    outcomes = {}
    for case in json.load(sys.stdin):
        print(case, file=sys.stderr, flush=True)
        outcomes[case] = outcome(case)
    print(json.dumps({"module": core.Device.__module__, "outcomes": outcomes, "api": describe_api()}))
