"""Runs the suites in this folder and prints their tables as Markdown. `league --help` describes the league."""

import argparse
import compileall
import importlib
import json
import pkgutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import fastgp
from bench.harness import report
from bench.harness.worker import Worker
from fastgp.cli.timing import environment

PEERS = ("scikit-learn", "GPy", "torch", "gpytorch", "botorch", "gpboost", "hetgpy")
SETTLE = 0.15  # seconds for the last contender's threads to stop spinning


def suite_names() -> list[str]:
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.name[0] != "_"]
    return [name for name in modules if hasattr(importlib.import_module(f"bench.{name}"), "TABLES")]


def run_suite(suite: str, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Print each case once it is measured, and yield a record of each outcome."""
    workers: dict[str, Worker] = {}
    with ExitStack() as stack:
        for position, table in enumerate(importlib.import_module(suite).TABLES):
            heading = [f"\n### {table.title}", table.note]
            for number, case in enumerate(table.cases):
                described = f"{table.title} {case.label}".lower()
                if options.quick and not case.quick or not any(text.lower() in described for text in options.only):
                    continue
                outcomes = {}
                for rank, name in enumerate(table.contenders):
                    if rank and (name in case.skip or options.peers is not None and name not in options.peers):
                        continue
                    if name not in workers:
                        workers[name] = Worker(suite, name)
                        stack.callback(workers[name].stop)
                    time.sleep(SETTLE)
                    outcomes[name] = workers[name].measure(position, number, options.limit or case.limit)
                head, rows = report.lines(table, case, outcomes)
                if heading:
                    print("\n\n".join(filter(None, [*heading, head])))
                print(rows, flush=True)
                heading = []
                for name, outcome in outcomes.items():
                    measured = {key: value for key, value in vars(outcome).items() if key != "numbers"}
                    yield {"table": table.title, "case": case.label, "contender": name, **measured}


def main() -> int:
    if sys.argv[1:2] == ["league"]:
        return importlib.import_module("bench.league.command").main(sys.argv[2:])
    names = suite_names()
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"some of {', '.join(names)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="only a few small cases")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="cases with this in title or label")
    parser.add_argument("--peers", nargs="*", metavar="NAME", help="only these beside fastgp; with no name, none")
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="replaces each case's time limit")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements to this file")
    options = parser.parse_args()
    if unknown := set(options.suites).difference(names):
        parser.error(f"there is no suite {unknown.pop()!r}; expected some of {', '.join(names)}")

    # As pip has done for the peers. Where Python may not write bytecode, each new process would compile fastgp.
    compileall.compile_dir(Path(fastgp.__file__).parent, quiet=2)
    installed = {distribution.name.lower() for distribution in distributions()}
    print(environment(name for name in PEERS if name.lower() in installed), flush=True)
    records = [record for name in options.suites or names for record in run_suite(f"bench.{name}", options)]
    if options.json:
        options.json.write_text(json.dumps(records, indent=1, default=float))
    return int(any(record["problem"].startswith("failed") for record in records))


if __name__ == "__main__":
    sys.exit(main())
