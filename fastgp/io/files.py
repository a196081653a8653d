"""Writing a file so that readers see the old one or the new one, and never a part."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

STOPS = signal.SIGTERM, signal.SIGHUP


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, and its permissions, once the block ends without an error."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"path is {os.fspath(path)!r}, which is a folder or a device; expected the name of a file")
    draft = target.with_name(f".{os.urandom(16).hex()}.part")
    try:
        with _removed_if_stopped(draft), open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _removed_if_stopped(draft: Path) -> Iterator[None]:
    """A signal that nobody handles ends Python without running any `finally`. Only the main thread can catch it."""

    def stop(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as restore:
        for number in STOPS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.signal(number, stop))
        yield
