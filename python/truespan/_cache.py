"""Compiled code on disk, in the folder and the format of crates/cuda/src/cache.rs."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

_DIGEST_BYTES = 32


def _root() -> Path | None:
    if (own := os.environ.get("TRUESPAN_CACHE")) is not None:
        return Path(own) if own else None
    if shared := os.environ.get("XDG_CACHE_HOME"):
        return Path(shared, "truespan")
    return Path(home, ".cache", "truespan") if (home := os.environ.get("HOME")) else None


def cached(folder: str, inputs: str, make: Callable[[], bytes]) -> bytes:
    """The code stored for `inputs`, or else what `make` gives, which is then stored."""
    if not (root := _root()):
        return make()
    file = root / folder / sha256(inputs.encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        if sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    code = make()
    # Renaming a finished file keeps other processes from reading part of one.
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as drafts:
            draft = Path(drafts, file.name)
            draft.write_bytes(sha256(code).digest() + code)
            draft.replace(file)
    return code
