"""Compiled code on disk, in the folder and the format of crates/cuda/src/cache.rs."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
import time
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

_DIGEST_BYTES = 32


def _root() -> Path | None:
    if (own := os.environ.get("TRUESPAN_CACHE")) is not None:
        return Path(own) if own else None
    if os.path.isabs(shared := os.environ.get("XDG_CACHE_HOME", "")):
        return Path(shared, "truespan")
    return Path(home, ".cache", "truespan") if (home := os.environ.get("HOME")) else None


def _is_trusted(status: os.stat_result) -> bool:
    """Whether only this user or root can have written the file. Its digest shows damage alone."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def cached(folder: str, inputs: str, make: Callable[[], bytes], lifetime: Callable[[bytes], float]) -> bytes:
    """The code stored for `inputs` less than its `lifetime` in seconds ago, or else what `make` gives."""
    if not (root := _root()):
        return make()
    file = root / folder / sha256(inputs.encode()).hexdigest()
    with contextlib.suppress(OSError), file.open("rb") as stored:
        status, digest, code = os.fstat(stored.fileno()), stored.read(_DIGEST_BYTES), stored.read()
        is_fresh = time.time() - status.st_mtime < lifetime(code)
        if _is_trusted(status) and is_fresh and sha256(code).digest() == digest:
            return code
    code = make()
    # Renaming a finished file keeps other processes from reading part of one.
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as drafts:
            draft = Path(drafts, file.name)
            draft.write_bytes(sha256(code).digest() + code)
            draft.chmod(0o644)
            draft.replace(file)
    return code
