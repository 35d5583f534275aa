"""Makes many calls of one, by putting an odd value in the place of each argument in turn."""

import ast

ODD_VALUES = ["None", "True", "0", "-1", "2**64", "1.5", "'x'", "()", "np.int64(1)", "object()"]
# The arguments of these are not the API's.
HELPERS = ("np.", "bytes", "compiled", "kernel_named")


def arguments_of(tree):
    """The arguments of every call in a statement, and the value that it assigns."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            yield node.value
        elif isinstance(node, ast.Call) and not ast.unparse(node.func).startswith(HELPERS):
            yield from (argument for argument in node.args if not isinstance(argument, ast.Starred))
            yield from (keyword.value for keyword in node.keywords)


def mutations_of(call):
    """The call with a ``$`` in the place of one argument, for each argument."""
    for argument in arguments_of(ast.parse(call)):
        yield f"{call[: argument.col_offset]}${call[argument.end_col_offset :]}"
