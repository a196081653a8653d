import os
import subprocess
import sys

import joblib

from fastgp.runtime.parallel import spread, worker_count


def test_spread_is_a_plain_loop_that_does_not_import_joblib():
    code = "import sys, fastgp.runtime.parallel as p; print(p.spread(abs, [-1, 2]), 'joblib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[1, 2] False"


def test_spread_follows_the_active_configuration_and_does_not_nest():
    def describe(item):
        return item, os.getpid(), worker_count()

    assert spread(describe, range(3)) == [(item, os.getpid(), 1) for item in range(3)]
    with joblib.parallel_config(n_jobs=2):
        assert worker_count() == 2
        items, processes, nested = zip(*spread(describe, range(5)), strict=True)
    assert items == tuple(range(5))
    assert os.getpid() not in processes
    assert set(nested) == {1}
