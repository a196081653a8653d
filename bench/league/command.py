"""Runs the default fit on the league's data sets, beside the recorded base and peers."""

import argparse
import ast
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from bench.harness.data import MissingData
from bench.league import records, report
from bench.league.catalog import select
from bench.league.default import default
from bench.league.entry import Entry
from bench.league.measure import measure
from bench.league.peers import EMULATORS, FORECASTERS, PEERS, WORKAROUNDS
from bench.league.records import Result


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected NAME=VALUE")
    try:
        return name, float(value) if value == "inf" else ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench league", description=__doc__)
    add, tier = parser.add_argument, parser.add_mutually_exclusive_group()
    tier.add_argument("--quick", action="store_true", help="the first folds of the smaller sets")
    tier.add_argument("--set-aside", action="store_true", help="the third of the sets that nothing is tuned on")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="sets with this in their family/name")
    add("--json", type=Path, metavar="FILE", help="also write the results to this file")
    add("--against", type=Path, default=records.BASE, metavar="FILE", help="compare with this file, not the base")
    add("--show", type=Path, metavar="FILE", help="report the results in this file, and run nothing")
    add("--policy", nargs="+", type=_setting, default=[], metavar="NAME=VALUE", help="override the search policy")
    add("--limit", type=float, default=120, metavar="SECONDS", help="of CPU for each set; by default, 120")
    add("--enough", type=float, default=math.inf, metavar="SECONDS", help="of CPU, after which a set starts no fold")
    add("--record", nargs="+", choices=["base", *PEERS], help="measure these, and store them in the repository")
    options = parser.parse_args(arguments)
    for path in (options.against, options.show):
        if path not in (None, records.BASE) and not path.exists():
            parser.error(f"there is no file {path}")
    if options.record and options.policy:
        parser.error("the base is the default, so --record takes no --policy")
    return options


def _folds(entry: Entry, options: argparse.Namespace) -> int:
    return entry.quick if options.quick else entry.folds


def _run(name: str, entries: dict[str, Entry], options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    contender = PEERS.get(name) or partial(default, policy=dict(options.policy))
    warm = False
    for key, entry in entries.items():
        if name in PEERS and (name in FORECASTERS) != (entry.task == "series"):
            continue
        if name in WORKAROUNDS and not key.startswith("missing/") or name in EMULATORS and not key.startswith("codes/"):
            continue
        try:
            # One thread, so that times compare between machines and runs.
            with threadpool_limits(1):
                if not warm:  # so that imports are not in the first set's time
                    measure(contender, entry, 1, 10 if name in PEERS else 1)
                    warm = True
                yield key, measure(contender, entry, _folds(entry, options), options.limit, options.enough)
        except MissingData as error:
            print(f"| {key} | 0 | skipped: {error} |")


def _record(name: str, entries: dict[str, Entry], options: argparse.Namespace) -> None:
    path = records.BASE if name == "base" else records.peer_file(name)
    for key, result in _run(name, entries, options):
        records.write(path, records.read(path) | {key: result})
        print(f"{name} on {key}: {len(result.folds)} folds in {result.total('cpu'):.1f} s {result.problem}", flush=True)


def _stored(entries: dict[str, Entry], options: argparse.Namespace) -> Iterator[tuple[str, Result]]:
    found = records.read(options.show)
    for key, entry in entries.items():
        if key in found:
            yield key, Result(found[key].folds[: _folds(entry, options)], found[key].problem)


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    entries = select(options.quick, options.set_aside, options.only)
    if options.record:
        for name in options.record:
            _record(name, entries, options)
        return 0
    base, peers = records.read(options.against), {name: records.read(records.peer_file(name)) for name in PEERS}
    rows: list[report.Row] = []
    print(report.HEAD)
    for key, result in _stored(entries, options) if options.show else _run("fastgp", entries, options):
        theirs = {name: results[key] for name, results in peers.items() if key in results}
        rows.append(report.Row(key, entries[key].task, result, base.get(key, Result()), theirs))
        print(report.line(rows[-1]), flush=True)
        if options.json:
            records.write(options.json, {row.key: row.ours for row in rows})
    print("", *report.summaries(rows), sep="\n")
    return int(any(row.broken for row in rows))
