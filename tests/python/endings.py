"""What the tests of exits and forks share. Each runs a script that is made of several parts."""

import textwrap

from support import run_python

PRELUDE = """
    import atexit, gc, os, sys, threading
    import tenure
    from support import Owner, Rig, host

    class Loud(Owner):
        def __init__(self, memory, text):
            self.memory, self.text = memory, text

        def __del__(self, write=os.write):
            write(1, self.text.encode() + b"\\n")

    def loud(rig, text):
        return tenure.Buffer.from_handle(rig.result.handle, rig.result.size, owner=Loud(rig.result, text))
"""


def run(*parts):
    return run_python("".join(map(textwrap.dedent, parts)), PYTHONUNBUFFERED="1")


def quiet_output(*parts):
    result = run(*parts)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout.splitlines()
