import subprocess
import sys
from pathlib import Path

from fastgp.cli.bench import compare_with_naive

ROOT = Path(__file__).parents[1]


def bench(*arguments):
    done = subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines() if line[:2] == "| "]


def test_the_quick_comparison_agrees():
    rows = list(compare_with_naive(budget=0))[2:]
    assert len(rows) == 5 and all(float(row.split("|")[-2]) < 1e-10 for row in rows)


def test_a_table_has_each_contender_and_its_agreement():
    _, ours, theirs = bench("core", "--only", "n 100, d 4", "--peers", "naive")
    assert ours[:2] == ["n 100, d 4", "fastgp"] and theirs[1] == "naive"
    assert theirs[3].endswith("×") and float(theirs[5]) < 1e-10


def test_running_out_of_time_is_reported():
    _, ours = bench("core", "--only", "n 4000, d 8", "--peers", "--limit", "0.001")
    assert ours[2] == "> 1 ms" and "missed" in ours[6]
