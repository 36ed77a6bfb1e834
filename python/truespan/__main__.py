"""The `truespan` command."""

import os
import signal
import sys

from truespan import _native


def main() -> int:
    # Python's own handler would only run once the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.environ.setdefault("TRUESPAN_PYTHON", sys.executable)
    return _native.command_line(["truespan", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
