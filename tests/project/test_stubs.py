"""What a type checker is told of the package is what is there at run time."""

import ast
import inspect
import sys
from enum import Enum
from pathlib import Path

import pytest
from api_reference import is_ours, public_modules
from programs import ROOT, run

import tenure
from tenure import _core

PACKAGE = Path(tenure.__file__).parent
STUB = ast.parse((PACKAGE / "_core.pyi").read_text())
CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}
MODULES = list(public_modules())
# The generator cannot see the signatures of these, so stub_patterns.txt has them.
TYPED_BY_HAND = [
    "launch",
    "Device.allocate",
    "BuiltinMemoryResource.allocate",
    "Stream.record",
    "GraphPoint.launch",
    "Graph.launch",
]


def public(names):
    return {name for name in names if not name.startswith("_")}


def declared(scope):
    """The first statement for each name that a module or class defines."""
    found = {}
    for node in scope.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.setdefault(node.name, node)
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            found.setdefault((node.target if isinstance(node, ast.AnnAssign) else node.targets[0]).id, node)
    return found


def test_the_stub_has_the_names_of_the_extension():
    assert public(declared(STUB)) == public(vars(_core))


def test_each_class_has_the_members_of_its_stub():
    in_stub = {f"{name}.{member}" for name, node in CLASSES.items() for member in public(declared(node))}
    assert in_stub == {
        f"{name}.{member}" for name in CLASSES for member in public(vars(getattr(_core, name)))
    }


def test_properties_and_their_setters_are_the_same_in_both():
    in_stub, at_run_time = set(), set()
    for name, node in CLASSES.items():
        for function in filter(lambda child: isinstance(child, ast.FunctionDef), node.body):
            for decorator in map(ast.unparse, function.decorator_list):
                if decorator == "property" or decorator.endswith(".setter"):
                    in_stub.add((name, function.name, "get" if decorator == "property" else "set"))
        for member, value in vars(getattr(_core, name)).items():
            if isinstance(value, property):
                at_run_time.update((name, member, way) for way in ("get", "set") if getattr(value, f"f{way}"))
    assert in_stub == at_run_time


def test_every_method_that_the_generator_cannot_read_is_typed_by_hand():
    scopes = {"": _core} | {f"{name}.": getattr(_core, name) for name in CLASSES}
    opaque = {
        prefix + name
        for prefix, scope in scopes.items()
        for name in public(vars(scope))
        if inspect.isroutine(value := getattr(scope, name)) and not hasattr(value, "__nb_signature__")
    }
    assert opaque == set(TYPED_BY_HAND)


@pytest.mark.parametrize("path", TYPED_BY_HAND)
def test_a_signature_that_is_typed_by_hand_has_the_true_parameters(path):
    node, value = STUB, _core
    for name in path.split("."):
        node, value = declared(node)[name], getattr(value, name)
    for argument in ast.walk(arguments := ast.parse(ast.unparse(node)).body[0].args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    stubbed = eval(f"lambda {ast.unparse(arguments)}: None")

    def parameters(function):
        return [p for p in inspect.signature(function).parameters.values() if p.name != "self"]

    assert parameters(stubbed) == parameters(value)


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_type_checker_sees_every_exported_name(module):
    tree = ast.parse(Path(module.__file__).read_text())
    imported = {node.asname or node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert [name for name in module.__all__ if name not in imported | set(declared(tree))] == []
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_every_public_name_of_the_stub_has_a_docstring():
    nodes = {name: node for name, node in declared(STUB).items() if name in public([name])}
    for name in public(CLASSES):
        members = declared(CLASSES[name])
        nodes |= {f"{name}.{member}": members[member] for member in public(members)}
    definitions = {
        name: node for name, node in nodes.items() if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    assert [name for name, node in definitions.items() if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_name_that_is_written_in_python_has_a_docstring(module):
    values = {name: getattr(module, name) for name in module.__all__}
    values = {name: value for name, value in values.items() if callable(value) and is_ours(value)}
    for name, cls in list(values.items()):
        if inspect.isclass(cls) and not issubclass(cls, Enum):
            for member in public(vars(cls)):
                if isinstance(value := getattr(cls, member), property) or inspect.isroutine(value):
                    values[f"{name}.{member}"] = value
    # A dataclass without a docstring gets its signature as one.
    assert [
        name
        for name, value in values.items()
        if (inspect.getdoc(value) or f"{name}(").startswith(f"{name}(")
        and not hasattr(value, "__nb_signature__")
    ] == []


def test_the_api_reference_is_up_to_date():
    printed = run(sys.executable, ROOT / "tools" / "api_reference.py")
    assert printed == (ROOT / "docs" / "api.md").read_text(), "run `make api-reference`"
