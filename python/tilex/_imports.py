"""Tells whether a file is still as Python compiled it. Python itself keeps no record of that."""

import linecache
import os
import sys
import time
import traceback
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType


def stamp(file: str) -> tuple[int, ...]:
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


# Each file's stamp at its latest import.
stamps: dict[str, tuple[int, ...]] = {}


class Witness:
    """Notes each import, and leaves it to the other finders."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and os.path.isfile(spec.origin):
            stamps[spec.origin] = stamp(spec.origin)


sys.meta_path.insert(0, Witness)


def process_age() -> float:
    """In seconds, rounded down. Zero where the system does not say."""
    if sys.platform != "linux" or not (status := Path("/proc/self/stat")).exists():
        return 0
    ticks = int(status.read_bytes().rpartition(b")")[2].split()[19])
    started = (ticks + 1) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started if ticks else 0


STARTED = time.time() - process_age()


def is_unchanged(file: str) -> bool:
    """Whether the text just read for `file` is known to be the one that was last compiled."""
    cached = linecache.cache.get(file, ())
    if len(cached) > 1 and cached[1] is None:
        # A notebook's cell has no file, and never changes.
        return True
    if not os.path.isfile(file):
        return False
    if file in stamps:
        return stamps[file] == stamp(file)
    return is_loading(file) or os.stat(file).st_ctime <= STARTED


def is_loading(file: str) -> bool:
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    # The outermost module is the program, which may have been running for long.
    return file in [code.co_filename for code in codes if code.co_name == "<module>"][:-1]
