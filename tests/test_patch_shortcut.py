"""The compiled kernel that takes a patched PyTorch's small calls, and what happens when there can be none."""

import os
import shutil
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the shortcut is built on Linux alone")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")

# Without the shortcut, a small conv goes back to PyTorch through `_convolution`.
PATCHED = """
    import logging, sys, torch, truespan as ts
    logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
    convolve, detours = torch._convolution, []
    torch._convolution = lambda *args: detours.append(1) or convolve(*args)
    w = torch.ones(1, 1, 1)
    with ts.patch(torch, window=4096) as handle:
        sums = [torch.conv1d(torch.ones(1, 1, n), w).sum().item() for n in (2, 2000)]
    assert (sums, handle.left, handle.rerouted) == ([2, 2000], {"conv": 1}, {"conv": 1})
    print("through Python" if detours else "by the shortcut")
"""


@pytest.fixture
def compiler(tmp_path):
    """Makes a stand-in that counts its runs. It gives the variables that choose it, and that count."""

    def make(script):
        file, runs = tmp_path / "compiler", tmp_path / "runs"
        file.write_text(f"#!/bin/sh\necho >> '{runs}'\n{script}\n")
        file.chmod(0o755)
        variables = {"TRUESPAN_CXX": str(file), "TRUESPAN_CACHE": str(tmp_path / "cache")}
        return variables, lambda: len(runs.read_text())

    return make


@needs_compiler
def test_it_is_compiled_once_and_again_if_damaged(python, compiler, tmp_path):
    variables, runs = compiler('exec c++ -Wall -Wextra -Werror "$@"')
    for _ in range(2):
        assert (python(PATCHED, **variables), runs()) == ("by the shortcut", 1)
    (stored,) = (tmp_path / "cache" / "torch").iterdir()
    os.truncate(stored, 5000)
    assert (python(PATCHED, **variables), runs()) == ("by the shortcut", 2)


@needs_compiler
def test_it_needs_no_cache(python):
    assert python(PATCHED, TRUESPAN_CXX="c++", TRUESPAN_CACHE=f"{__file__}/under a file") == "by the shortcut"


def test_a_compilers_failure_is_logged_and_remembered_for_an_hour(python, compiler, tmp_path):
    variables, runs = compiler("echo out of luck >&2; exit 1")
    for _ in range(2):
        said = python(PATCHED, **variables)
        assert ("out of luck" in said, said.endswith("through Python"), runs()) == (True, True, 1)
    python(PATCHED, **variables | {"TRUESPAN_CACHE": ""})
    assert runs() == 2
    (stored,) = (tmp_path / "cache" / "torch").iterdir()
    os.utime(stored, (time.time() - 3601,) * 2)
    python(PATCHED, **variables)
    assert runs() == 3


def test_a_file_that_others_could_have_written_is_not_loaded(python, compiler, tmp_path):
    variables, runs = compiler('for output; do :; done; printf "\\177ELF" > "$output"')
    python(PATCHED, **variables)
    (stored,) = (tmp_path / "cache" / "torch").iterdir()
    stored.chmod(0o664)
    for _ in range(2):
        python(PATCHED, **variables)
        assert runs() == 2


def test_a_compiler_that_was_stopped_is_tried_again(python, compiler):
    variables, runs = compiler("kill -TERM $$")
    for count in (1, 2):
        said = python(PATCHED, **variables)
        assert ("by signal 15" in said, said.endswith("through Python"), runs()) == (True, True, count)


@pytest.mark.parametrize(
    "script",
    ["true", 'printf "\\177ELF" > "$output"', 'cc -shared -x c /dev/null -o "$output"'],
    ids=["nothing", "a damaged library", "another library"],
)
def test_a_compiler_may_give(script, python, compiler):
    assert python(PATCHED, **compiler(f"for output; do :; done; {script}")[0]).endswith("\nthrough Python")


def test_there_may_be_no_compiler(python):
    assert "no C++ compiler named 'absent'" in python(PATCHED, TRUESPAN_CXX="absent")
    assert python(PATCHED, TRUESPAN_CXX="") == "through Python"


@needs_compiler
def test_a_first_call_may_wait_while_one_patch_ends_and_the_next_begins(python):
    program = """
        import threading, torch, truespan as ts
        from truespan._patch import framework
        waiting, changed, meet, sums = threading.Event(), threading.Event(), framework._Caller, []
        ts.patch(torch)
        framework._Caller = lambda: (waiting.set(), changed.wait(), meet())[-1]
        x = torch.ones(4, 4)
        thread = threading.Thread(target=lambda: sums.append((x @ x).sum().item()))
        thread.start()
        waiting.wait()
        ts.unpatch(torch)
        handle = ts.patch(torch, always=True)
        changed.set()
        thread.join()
        print(sums, dict(handle.rerouted))
    """
    assert python(program, TRUESPAN_CXX="c++") == "[64.0] {'matmul': 1}"
