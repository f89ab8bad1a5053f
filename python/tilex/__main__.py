"""The `tilex` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would not run until the command had finished. A SIGINT that is ignored,
    # as in a background job, stays so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["tilex", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
