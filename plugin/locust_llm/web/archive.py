"""A run folder as a zip. A child process packs it, as the next test may be measuring by then."""

import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from gevent import sleep, subprocess

# --out may name a folder that holds other things too.
_RUN_FILES = (
    "run.json",
    "requests.csv",
    "itl.csv",
    "server.csv",
    "summary.csv",
    "summary.json",
    "summary.md",
    "twin.json",
    "report.md",
    "report.html",
    "plots/**/*",
    "autoscaling/**/*",
)
_PIECE_BYTES = 2**16


def zipped(folder: Path) -> Iterator[bytes]:
    command = [sys.executable, "-P", "-m", __name__, str(folder.resolve())]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert child.stdout
    try:
        while piece := child.stdout.read(_PIECE_BYTES):
            yield piece
            sleep(0.001)  # neither end may ever block, and replies must still be read
        if child.wait():
            raise OSError(f"{folder} could not be packed.")  # the browser sees a failed download
    finally:
        child.kill()
        child.wait()
        child.stdout.close()


def _pack(folder: Path) -> None:
    with zipfile.ZipFile(sys.stdout.buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for pattern in _RUN_FILES:
            for path in sorted(folder.glob(pattern)):
                if path.is_file() and path.resolve() == path:  # a link may lead anywhere
                    archive.write(path, path.relative_to(folder.parent))


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(10)
    _pack(Path(sys.argv[1]))
