"""The league's own arithmetic and rules. Needs neither the real data nor the peers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))

from bench.league import records, report  # noqa: E402
from bench.league.catalog import select  # noqa: E402
from bench.league.compare import compare  # noqa: E402
from bench.league.entry import Entry, Split  # noqa: E402
from bench.league.measure import measure  # noqa: E402
from bench.league.records import Result  # noqa: E402
from bench.league.scores import Guess, score  # noqa: E402


def league(*arguments):
    done = subprocess.run([sys.executable, "-m", "bench", "league", *arguments], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace")


def result(errors):
    return Result([{"error": e, "nld": 0.0, "in50": 0.5, "in95": 0.95, "cpu": 1.0, "wall": 1.0} for e in errors])


def test_a_third_is_set_aside_and_in_no_other_tier():
    full, quick, aside = set(select()), set(select(quick=True)), set(select(set_aside=True))
    assert len(quick) >= 50 and quick < full and not full & aside
    assert 0.28 < len(aside) / len(full | aside) < 0.36
    assert {key.split("/")[0] for key in aside} == {key.split("/")[0] for key in full}


def test_a_run_agrees_with_its_own_file(tmp_path):
    path, chosen = tmp_path / "run.json", ("--quick", "--only", "few/wave-8x1", "two-wave-150", "low-wave-200")
    league(*chosen, "--json", path)
    assert len(records.read(path)) == 3
    assert "All: 3 of 3 sets; error / base 1.000" in league(*chosen, "--against", path)


def test_several_outputs_are_scored_by_root_smse_over_observed_cells():
    new = np.array([[1, 10, np.nan], [-1, np.nan, np.nan], [3, np.nan, np.nan]])
    guess = Guess(np.nan_to_num(new) * [1, 0.5, 1], np.where(np.isnan(new), np.nan, -2), {95: (0 * new, 0 * new + 5)})
    scores = score(Split(None, np.zeros((2, 3)), None, new), guess, labels=False)
    assert scores == pytest.approx({"error": np.sqrt((0 + 0.25) / 2), "nld": 2, "in95": 0.5})


def test_a_change_is_judged_against_paired_noise():
    base = np.array([1.0, 5.0, 2.0, 9.0])
    assert compare(result(1.03 * base), result(base)).error.worse
    assert not compare(result(0.9 * base), result(base)).error.worse
    assert not compare(result(base * [1.5, 0.7, 0.8, 1.3]), result(base)).error.clear
    assert compare(result(base[:3]), result(base)).error.size == 0
    assert compare(result(base), Result()) is None


@pytest.mark.parametrize("error, verdict", [(ValueError, "refused"), (np.linalg.LinAlgError, "failed")])
def test_a_problem_is_recorded_and_breaks_a_set_that_the_base_finished(error, verdict):
    def contender(split, task):
        raise error("no")

    ours = measure(contender, Entry("set", lambda fold: None, 2), 2, 10)
    assert ours.problem.startswith(verdict)
    assert report.Row("a/set", "numbers", ours, result([1.0]), {}).broken
    assert report.Row("a/set", "numbers", ours, ours, {}).broken == (verdict == "failed")


@pytest.mark.skipif(sys.platform == "win32", reason="has no alarm")
def test_a_contender_is_stopped_at_the_limit():
    def endless(split, task):
        while True:
            pass

    assert measure(endless, Entry("set", lambda fold: None, 1), 1, 0.05).problem.startswith("out of time")
