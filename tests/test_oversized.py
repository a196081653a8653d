"""Damaged files and oversized requests are refused by name, in a process whose memory is capped at 2 GB."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SETUP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
import json, tracemalloc
import numpy as np
import fastgp
from fastgp import GP, fit, kernels as k, solvers
from test_storage import claiming, npy_header, rewritten

rng = np.random.default_rng(0)
x, many = rng.random(10**6), rng.random((30, 10**5))
few, some = x[:30], x[:30_000]
pair, pairs = np.column_stack([few, 1 - few]), np.column_stack([x, x * x])
gp = GP(k.SE(1.0), 0.1)
post, neighbors = gp.condition(few, few), gp.replace(solver="vecchia").condition(few, few)
wide = GP(k.ICM(k.SE(1.0), W=np.ones((300, 1)), kappa=1.0), 0.1).condition(few, many[:, :300])
labels, warped = fit(few, few > 0.5), fit(few, 1 + few, warp="log")
multi_label = GP(k.ICM(k.SE(1.0), np.eye(100))).condition(few[:3], np.eye(3, 100, dtype=bool)[:, np.arange(100) % 3])
chain, student = fastgp.Autoregressive().fit(few, pair), fastgp.MatrixGP(df=5).fit(few, pair)

tracemalloc.start()
for request in json.load(sys.stdin):
    tracemalloc.clear_traces()
    try:
        outcome = f"no refusal but {type(eval(request))}"
    except (MemoryError, ValueError) as error:
        outcome = f"{type(error).__name__}: {error}"
    print(json.dumps([request, [outcome, tracemalloc.get_traced_memory()[1]]]), flush=True)
"""

REQUESTS = {
    "fastgp.sqdist(x)": "MemoryError: sqdist needs 8.0 TB",
    "fastgp.sqdist(some)": "sqdist needs 7.2 GB but this process may use 2.0 GB",
    "fastgp.kron_matvec([x[:, None]] * 2, [1.0])": "kron_matvec needs",
    "fastgp.kron_matvec([np.ones((2, 1))] * 2000, [1.0])": "kron_matvec needs",
    "gp.kernel(x)": "the kernel matrix needs 8.0 TB",
    "k.ICM(k.SE(1.0), W=x[:, None], kappa=1.0)(few)": "the kernel matrix needs",
    "k.Product((k.SE(1.0) + k.Matern12(1.0),) * 40)(few)": "multiplies out to 1,099,511,627,776 terms",
    "fastgp.from_long(x, np.arange(10**6), x)": "1,000,000 rows and 1,000,000 outputs needs",
    **{
        f"{name}.covariance(some)": "the covariance of" for name in ("post", "neighbors", "labels", "warped", "student")
    },
    **{
        f"{name}.sample(few, 10**12)": "draws at 30 points" for name in ("post", "labels", "warped", "chain", "student")
    },
    "post.sample(some, exact=True)": "exact=True .* at most 12,000",
    **{f"wide.{name}(x)": "1,000,000 rows and 300 outputs needs" for name in ("predict", "mean", "gradient")},
    "wide.predict(x[:5000]).output_covariance": "the output covariance of 5,000 rows needs",
    "multi_label.predict(some).output_covariance": "covariance of 30,000 rows needs",
    "gp.log_likelihood(x, x)": "the dense solver on 1,000,000 values needs 8.0 TB",
    "gp.log_likelihood(some, some)": "needs 7.* GB but this process may use 2.0 GB",
    "gp.replace(max_memory=1e6).log_likelihood(x[:2930], x[:2930])": "needs .* MB but max_memory is 1.0 MB",
    "gp.replace(solver='exact').condition(x, x)": "the dense solver on 1,000,000 values needs",
    "fit(x, x, solver='exact')": "the dense solver on 1,000,000 values needs",
    "fit(x, pairs, solver='kronecker')": "the kronecker solver on 2,000,000 values needs",
    "fit(x, pairs, solver='conjugate_gradients')": "limited to 12,000 rows",
    "gp.fit(x, x, objective='loo')": "objective='loo' on 1,000,000 values needs",
    "fastgp.MatrixGP().fit(x, pairs)": "MatrixGP needs",
    **{f"fit(x, x > 0.5, solver='{name}')": f"the {name} solver .* needs" for name in ("ep", "laplace")},
    "fit(x, pairs > 0.5, solver='kronecker')": "the kronecker .* needs",
    "fit(x, x > 0.5, solver=solvers.Variational(10**6))": "the variational solver .* needs",
    "fit(x, x, solver=solvers.Vecchia(10**6))": "neighbors; expected at most 2,000",
    "fit(x, x, solver=solvers.Vecchia(2000))": "the vecchia solver .* needs",
    "gp.replace(solver=solvers.Vecchia(30, 10**6)).condition(some, some)": "neighbors; expected at most 2,000",
    "fit(x, x, solver=solvers.Inducing(10**6))": "the inducing solver .* needs",
    "gp.replace(solver=solvers.Inducing(x)).condition(few, few)": "the inducing solver .* needs",
    "fit(few, np.where(pair > 0.9, np.nan, pair), solver=solvers.ConjugateGradients(10**10))": "gradients .* needs",
    "fit(few, pair, kernel=k.ICM(k.SE(), rank=10**7))": "learning W of rank 10,000,000 needs",
    "fit(few, few, restarts=10**12)": "restarts=1,000,000,000,000 needs",
    "fit(x, np.arange(10**6), likelihood='categorical')": "1,000,000 classes; expected at most 256",
    **{
        f"{model}.fit(few, many)": "a model of 100,000 outputs needs"
        for model in ("GP()", "gp", "fastgp.MatrixGP()", "fastgp.OrthogonalMixing()", "fastgp.Autoregressive()")
    },
    "fastgp.load(claiming(2**31))": "damaged .* claim more bytes than it has",
    "fastgp.load(rewritten(members={'X.npy': npy_header((10**12, 2))}))": "damaged .* X.npy",
    "fastgp.load(rewritten(members={'model.json': ' ' * 70_000_000}))": "damaged .* model.json is larger than",
    "fastgp.load(rewritten(members={'X.npy': bytes(10**8)}, compression=8))": "damaged .* compressed",
    "fastgp.load(rewritten({'appended': 10**12}))": "damaged .* rows appended",
}


@pytest.fixture(scope="module")
def outcomes():
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on the address space")
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{SETUP}"],
        input=json.dumps(list(REQUESTS)),
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},  # each thread reserves addresses
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("request_", REQUESTS)
def test_it_is_refused_before_it_takes_much_memory(request_, outcomes):
    outcome, peak = outcomes[request_]
    assert re.search(REQUESTS[request_], outcome), outcome
    assert peak < 300e6
