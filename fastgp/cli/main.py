"""The entry point: parse, run one command, and turn whatever goes wrong into one line."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from fastgp.cli.arguments import build_parser
from fastgp.cli.console import note, reason
from fastgp.io.files import STOPS

EXTRAS = {
    "pyarrow": "pyarrow",
    "openpyxl": "openpyxl",
    "pandas": "pandas",
    "dask": "'dask[distributed]'",
    "distributed": "'dask[distributed]'",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 for success, 1 for a failure, 2 for a mistake in the arguments, 130 if interrupted."""
    parser, words = build_parser(), sys.argv[1:] if arguments is None else arguments
    given = parser.parse_args(words or ["--help"])
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A request to stop, or a closed terminal, is treated like Ctrl-C, so that no worker or partial file is left
    # behind. A signal that is ignored, as under nohup, stays so.
    before = {number: signal.signal(number, _stop) for number in STOPS if signal.getsignal(number) != signal.SIG_IGN}
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status = _run(given)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        note("interrupted" + ("; the same command resumes" if getattr(given, "by", None) else ""))
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough; Python would try to flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        library = EXTRAS.get(str(error.name).partition(".")[0]) if isinstance(error, ModuleNotFoundError) else None
        note(f"error: this needs a library: pip install {library}" if library else f"error: {reason(error)}")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 1


def _run(given: Namespace) -> int:
    command = importlib.import_module(f"fastgp.cli.{given.command}")
    gc.freeze()  # searching the libraries for garbage, now and at exit, would take a tenth of a small job's time
    return command.run(given)


def _stop(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # both a terminal and its shell send it, and the second would cut in
    raise KeyboardInterrupt
