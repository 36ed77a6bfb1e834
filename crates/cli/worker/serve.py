"""The probe's worker. It runs the very lines that a script of the fault would hold."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from dialect import Dialect, Lacking

MARK = "\x1eanswer "
# If the probe is killed outright, nothing else would end a worker that hangs. A thread could not, while the
# framework holds the interpreter's lock.
WATCHER = """import os, select, signal
requests = select.poll()
requests.register(0, select.POLLHUP)
if requests.poll()[0][1] & select.POLLHUP:
    os.killpg(0, signal.SIGKILL)"""


class Session:
    """Each method is a request."""

    dialect: Dialect

    def __init__(self) -> None:
        self.names: dict[str, Any] = {}
        self.source: dict[str, str] = {}
        self.parents: dict[tuple[int, int, str], Any] = {}

    def open(self, framework: str, device: str, memory: int | None) -> dict[str, Any]:
        self.dialect = importlib.import_module(f"for_{framework}").DIALECT(device)
        self.dialect.prepare(memory)
        exec(self.dialect.header(), self.names)
        self.dialect.names, self.imported = self.names, dict(self.names)
        found = self.dialect.describe()
        found["versions"]["Python"] = platform.python_version()
        self.recover()
        return {
            "hardware": None,
            "free_memory": None,
            "is_slow": True,
            "has_lazy_memory": False,
            **found,
            "process": os.getpid(),
        }

    def forget(self) -> None:
        self.names.clear()
        self.names.update(self.imported)

    def recover(self) -> None:
        """Raises if the device can no longer be used."""
        self.forget()
        gc.collect()
        self.dialect.release()
        if (
            eval(self.dialect.ones.format(shape=(2,), dtype=self.dialect.dtype("float32")), self.names)[
                1
            ].item()
            != 1
        ):
            raise RuntimeError("the device gives wrong values")

    def write(self, trial: dict[str, Any]) -> dict[str, str]:
        self.forget()
        # Making a parent can take seconds, so the cases that share one keep it.
        self.parents = {
            key: parent for key, parent in self.parents.items() if key[1] == trial["parent_stride"]
        }
        self.dialect.release()
        self.dialect.limit(trial["memory"])
        self.trial, self.source = trial, self.dialect.write(trial)
        return self.source

    def build(self) -> None:
        def parent(rows: int, stride: int, dtype: Any) -> Any:
            if stride != self.trial["parent_stride"]:
                return fresh(rows, stride, dtype)
            if not any(key[0] >= rows and key[2] == str(dtype) for key in self.parents):
                self.parents.clear()
                self.dialect.release()
                rows = max(rows, self.trial["parent_rows"])
                self.parents[rows, stride, str(dtype)] = fresh(rows, stride, dtype)
            return next(iter(self.parents.values()))

        exec(self.source["helpers"], self.names)
        fresh: Any = self.names.get("parent")
        self.names["parent"] = parent
        exec(self.source["inputs"], self.names)

    def run(self) -> list[int]:
        self.names["y"] = None
        exec(f"{self.source['dirty']}\n{self.source['call']}", self.names)
        self.dialect.wait(self.names["y"])
        return [int(extent) for extent in self.names["y"].shape]

    def read(self, name: str, points: list[list[int]]) -> list[str]:
        values = self.dialect.read(self.names[name], [tuple(point) for point in points])
        return [repr(int(value) if isinstance(value, bool) else value) for value in values]


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    subprocess.Popen([sys.executable, "-ISc", WATCHER], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # When memory runs out, the system should end this process and no other.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    session = Session()
    for request in sys.stdin:
        method, arguments = json.loads(request)
        try:
            answer = {"value": getattr(session, method)(*arguments)}
        except Exception as error:
            text = str(error) if isinstance(error, Lacking) else f"{type(error).__name__}: {error}"
            answer = {"raised": text[:2000].encode(errors="replace").decode()}
        print(MARK + json.dumps(answer), file=answers, flush=True)
