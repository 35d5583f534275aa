"""Describes the public names of ``cuda.core``, whichever package that is, in one form."""

import ast
import contextlib
import dataclasses
import enum
import importlib.util
import inspect
import re

PUBLIC = [
    "cuda.core",
    *(f"cuda.core.{name}" for name in ("checkpoint", "graph", "system", "texture", "typing", "utils")),
]
# The names of a module that is missing are reported one by one.
MODULES = list(filter(importlib.util.find_spec, PUBLIC))
# Programs get these from properties.
UNEXPORTED = {
    "cuda.core._device": ["DeviceProperties"],
    "cuda.core._memory._ipc": ["VirtualMemoryFabricBufferDescriptor", "VirtualMemoryFdBufferDescriptor"],
    "cuda.core._module": ["KernelAttributes", "KernelOccupancy"],
}
PROTOCOLS = re.compile("__(cuda_stream|dlpack|dlpack_device|enter|getitem|init|int)__")


def signature_of(function):
    """None where it cannot be told."""
    if overloads := getattr(function, "__nb_signature__", None):
        # nanobind numbers the defaults.
        arguments = ast.parse(re.sub(r"\\=?\d+", "...", overloads[-1][0]) + ": ...").body[0].args
        for argument in ast.walk(arguments):
            argument.annotation = None
        arguments.defaults = [ast.Constant(0) for _ in arguments.defaults]
        arguments.kw_defaults = [default and ast.Constant(0) for default in arguments.kw_defaults]
        function = eval(f"lambda {ast.unparse(arguments)}: 0")
    try:
        return inspect.signature(function)
    except ValueError:
        return None


def is_function(value):
    return inspect.isroutine(value) or hasattr(value, "__nb_signature__")


def default_of(field):
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return tuple(default) if isinstance(default, list) else default


def describe(value):
    """What it is, and for a function each parameter's name, kind, and whether it is optional."""
    if inspect.isdatadescriptor(value) or not callable(value):
        return ["attribute"]
    signature = signature_of(value)
    parameters = [p for p in signature.parameters.values() if p.name != "self"] if signature else []
    if signature is None or [p.kind.name for p in parameters] == ["VAR_POSITIONAL", "VAR_KEYWORD"]:
        return ["function"]
    return ["function", [[p.name, p.kind.name, p.default is not p.empty] for p in parameters]]


def describe_class(name, kind):
    if issubclass(kind, enum.Enum):
        yield name, ["enum", {member.name: repr(member.value) for member in kind}]
    elif dataclasses.is_dataclass(kind):
        defaults = [(f.name, default_of(f)) for f in dataclasses.fields(kind) if f.init]
        shown = [f"{n}={'required' if d is dataclasses.MISSING else d!s}" for n, d in defaults]
        yield name, ["dataclass", shown]
    else:
        yield name, ["class"]
    if not issubclass(kind, enum.Enum | BaseException):
        fields = getattr(kind, "__dataclass_fields__", ())
        for member in dir(kind):
            if member not in fields and (not member.startswith("_") or PROTOCOLS.match(member)):
                yield f"{name}.{member}", describe(getattr(kind, member))


def describe_api():
    api = {}
    for path in [*MODULES, *UNEXPORTED]:
        module = importlib.import_module(path)
        prefix = "" if path in UNEXPORTED else f"{path}.".removeprefix("cuda.core.")
        names = UNEXPORTED.get(path) or getattr(module, "__all__", None) or dir(module)
        if path == "cuda.core.system":
            # Tenure keeps what comes from NVML out of `import *`, and lists it once NVML's module is loaded.
            with contextlib.suppress(ImportError):
                importlib.import_module("cuda.bindings.nvml")
            names = {*names, *(name for name in dir(module) if name.endswith(("Error", "IS_COMPATIBLE")))}
        for name in names:
            value = getattr(module, name)
            if isinstance(value, type):
                api.update(describe_class(prefix + name, value))
            else:
                api[prefix + name] = describe(value) if is_function(value) else ["attribute"]
    return api
