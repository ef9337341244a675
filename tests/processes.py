"""Code run in a fresh interpreter, for tests of what happens to a whole process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, input="", **environment):
    """The finished process, which can import from the checkout."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, input=input, env=environment, capture_output=True, encoding="utf-8", timeout=120)


def run_script(code, **environment):
    """What the code printed. It must succeed."""
    process = python("-c", textwrap.dedent(code), **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout
