"""Puts the kernel of shortcut.cpp in front of a gate. It only saves time, so all works without it."""

from __future__ import annotations

import ctypes
import functools
import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

import torch

from truespan import _native
from truespan._cache import cached

_SOURCE = Path(__file__).with_suffix(".cpp")
_LIBRARY_MAGIC = b"\x7fELF"
# A compiler also complains of what passes, such as a lack of memory or of disk.
_SECONDS_OF_A_COMPLAINT = 3600


def _lifetime(code: bytes) -> float:
    return math.inf if code.startswith(_LIBRARY_MAGIC) else _SECONDS_OF_A_COMPLAINT


def _compile(command: list[str], file: Path) -> bytes:
    """The library, or else the compiler's complaint."""
    done = subprocess.run([*command, "-o", file], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode < 0:
        # That says nothing of the next try, so it is not kept.
        raise OSError(f"{command[0]} was stopped by signal {-done.returncode}")
    return done.stderr[:4000] if done.returncode else file.read_bytes()


def _build(compiler_name: str) -> ctypes.PyDLL:
    if not (compiler := shutil.which(compiler_name)):
        raise OSError(f"there is no C++ compiler named {compiler_name!r}")
    # Conda links it into the package from the environment's own folder, beside which the headers lie too.
    kernels = (Path(torch.__file__).parent / "lib" / "libtorch_cpu.so").resolve()
    command = [
        *(compiler, "-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC"),
        f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}",
        *("-isystem", str(kernels.parent.parent / "include"), str(_SOURCE)),
        *(f"-L{kernels.parent}", "-lc10", "-ltorch_cpu"),
    ]
    # Two builds of one version may lay their classes out differently.
    builds = [(each.st_size, each.st_mtime) for each in (kernels.stat(), os.stat(compiler))]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "truespan-shortcut.so")
        inputs = (command, torch.__version__, builds, _SOURCE.read_bytes())
        code = cached("torch", repr(inputs), lambda: _compile(command, file), _lifetime)
        if not code.startswith(_LIBRARY_MAGIC):
            raise OSError(f"{compiler} failed: {code.decode(errors='replace')}")
        file.write_bytes(code)
        return ctypes.PyDLL(str(file))


@functools.cache
def _library(compiler_name: str) -> ctypes.PyDLL | None:
    if sys.platform != "linux" or not compiler_name:
        return None
    try:
        return _declared(_build(compiler_name))
    except (OSError, AttributeError) as cause:
        logging.getLogger("truespan").info("small calls of a patched PyTorch go through Python: %s", cause)
        return None


def _declared(library: ctypes.PyDLL) -> ctypes.PyDLL:
    library.truespan_shortcut_new.argtypes = [ctypes.c_char_p] * 3
    library.truespan_shortcut_new.restype = ctypes.c_void_p
    library.truespan_shortcut_open.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object]
    library.truespan_shortcut_free.argtypes = [ctypes.c_void_p]
    library.truespan_shortcut_open.restype = library.truespan_shortcut_free.restype = None
    return library


class Shortcut:
    def __init__(self, library: ctypes.PyDLL, pointer: int, gate: _native.Gate) -> None:
        self._library, self._pointer, self._gate = library, pointer, gate
        self.close = weakref.finalize(self, library.truespan_shortcut_free, pointer)

    def open(self) -> None:
        """Goes in front of the gate, which must be the op's kernel by now."""
        self._library.truespan_shortcut_open(self._pointer, _native.Gate.entry_address(), self._gate)


def prepare(op: str, key: str, hook: object) -> Shortcut | None:
    """A way past `hook` to the op's present kernel, which `hook` is about to replace."""
    library = _library(os.environ.get("TRUESPAN_CXX", "c++"))
    if not library or not isinstance(hook, _native.Gate):
        return None
    name, _, overload = f"aten::{op}".encode().partition(b".")
    pointer = library.truespan_shortcut_new(name, overload, key.encode())
    return Shortcut(library, pointer, hook) if pointer else None
