"""Runs a command as a container would: with a cap on its memory, or on its disk."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

# By the controller's name in /proc/self/cgroup: its root, and the file of its limit.
CONTROLLERS = {
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
    "": ("/sys/fs/cgroup", "memory.max"),
}


@contextlib.contextmanager
def memory_cap(limit):
    """Words to put before a command, which then runs in a new group below this process's own."""
    with contextlib.ExitStack() as cleanup:
        try:
            own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
            name = next(name for name in CONTROLLERS if name in own)
            root, file = CONTROLLERS[name]
            group = Path(root + own[name]) / f"truespan-test-{os.getpid()}"
            group.mkdir()
            cleanup.callback(group.rmdir)
            with (group / file).open("r+") as setting:
                setting.write(str(limit))
        except (OSError, StopIteration) as cause:
            pytest.skip(f"a memory cgroup cannot be made here: {cause}")
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group]


def small_disk(folder, size):
    """Words to put before a command, for which `folder` is then an empty disk of that size."""
    script = f'mount -t tmpfs -o size={size} small "$0" && exec "$@"'
    words = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, folder]
    try:
        subprocess.run([*words, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as cause:
        pytest.skip(f"a private mount cannot be made here: {cause}")
    return words
