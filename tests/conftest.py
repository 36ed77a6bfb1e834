import os
import subprocess
import sys
import textwrap

import pytest

from frameworks import KINDS, load, need

# JAX would take most of a GPU that the other frameworks need too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

NOTES = []


def pytest_terminal_summary(terminalreporter):
    for line in NOTES:
        terminalreporter.write_line(line)


@pytest.fixture(scope="session")
def notes():
    """Lines to print after the run."""
    return NOTES


@pytest.fixture(params=KINDS)
def framework(request):
    return load(request.param)


@pytest.fixture(params=["cpu", "cuda:0", "wgpu:0"])
def device(request):
    return need(request.param)


@pytest.fixture(params=["cpu", "cuda:0"])
def shared_device(request):
    """A device whose memory PyTorch can use too."""
    return need(request.param)


@pytest.fixture
def python():
    """Runs a program in a new interpreter, and returns what it prints."""

    def run(program, **variables):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            capture_output=True,
            text=True,
            env=os.environ | variables,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
