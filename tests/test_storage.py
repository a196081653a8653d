import copy
import io
import json
import pickle
import signal
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import problems
import pytest
from contract import assert_close
from saved_models import FOLDER

import fastgp
from fastgp import GP, Fixed, Parameter, means, priors
from fastgp import kernels as k

VERSION_1 = Path(__file__).parent / "version_1.fastgp"


def reloaded(post):
    post.save(file := io.BytesIO())
    return fastgp.load(file)


def assert_same(found, post, X):
    assert repr(found.gp) == repr(post.gp) and found.report == post.report
    assert_close(found.predict(X).mean, post.predict(X).mean, 1e-12)
    assert_close(found.predict(X).std, post.predict(X).std, 1e-12)


@pytest.mark.parametrize("name", sorted({*problems.INPUT_KERNELS, *problems.MULTI_OUTPUT} - {"low rank"}))
def test_every_kernel(name):
    if name in problems.INPUT_KERNELS:
        case = problems.single_output(name, "auto")
    else:
        case = problems.multi_output(name, fastgp.solvers.Dense(), missing=0.2, known_noise=True)
    post = case.gp.condition(*case.data)
    for found in (reloaded(post), pickle.loads(pickle.dumps(post)), copy.deepcopy(post)):
        assert_same(found, post, case.X + 0.1)


@pytest.fixture
def post(rng):
    lengths = Parameter([1.0], bounds=(np.array([0.1]), np.inf), prior=priors.LogNormal(1.0, 2.0))
    kernel = k.Matern32(lengths, Fixed(2.0), columns="x") * k.Categorical(columns="côté")
    X = {"x": rng.normal(size=12), "côté": ["left", "right"] * 6}
    return GP(kernel).fit(X, {"y": np.sin(X["x"])})


def test_rules_names_and_the_report_survive(post):
    found = reloaded(post)
    assert_same(found, post, {"côté": ["right", "up"], "x": [0.0, 1.0]})
    rule = found.gp.kernel[0].own_rules["lengthscale"]
    assert rule.prior == priors.LogNormal(1.0, 2.0) and rule.bounds[1] == np.inf
    assert found.gp.kernel[0].is_fixed("variance") and found.gp.own_rules["noise"].prior == "default"
    assert str(found) == str(post)


def test_a_new_process_predicts_the_same(post, tmp_path):
    post.save(tmp_path / "model")
    code = "import sys, fastgp; print(fastgp.load(sys.argv[1]).mean({'x': [0.5], 'c\\xf4t\\xe9': ['left']}).item())"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"])
    assert_close(float(printed), post.mean({"x": [0.5], "côté": ["left"]}).item())


def test_version_1_still_opens():
    """The file is never to be written again. The numbers are fastgp.naive's for the model in it."""
    post = fastgp.load(VERSION_1)
    found = post.predict({"when": np.array(["2024-01-03T12"], dtype="datetime64[h]"), "site": ["north"]})
    assert post.data.output_names == ("a", "b") and post.report.converged
    assert_close(found.mean, [[0.960700279406, 0.308938008819]])
    assert_close(found.std, [[0.103414298556, 0.115138617161]])


class Mine(k.SE):
    pass


class Flat:
    def logpdf(self, value):
        return 0 * value


@pytest.mark.parametrize(
    ("gp", "path"),
    [
        (GP(k.SE(1.0), 0.1, means.Basis(np.sin, [1.0])), "model.mean"),
        (GP(k.SE(1.0) + Mine(1.0), 0.1), "model.kernel.kernels.1"),
        (GP(k.SE(1.0), Parameter(0.1, prior=Flat())), "model.noise.prior"),
    ],
)
def test_code_is_refused_by_name(gp, path, tmp_path):
    with pytest.raises(TypeError, match=f"{path} is .* cannot hold"):
        gp.condition([0, 1], [1, 2]).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_old_file(post, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(b"old")
    path.chmod(0o600)

    def full(*arguments, **keywords):
        raise OSError("no space left")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(np.lib.format, "write_array", full)
        post.save(path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
    post.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_damage_is_refused_or_harmless(rng):
    content = VERSION_1.read_bytes()
    expected = fastgp.load(VERSION_1).log_likelihood
    for length in range(0, len(content), 97):
        with pytest.raises(ValueError, match="damaged or truncated"):
            fastgp.load(io.BytesIO(content[:length]))
    for position in range(0, len(content), 7):
        damaged = bytearray(content)
        damaged[position] ^= rng.integers(1, 256)
        try:
            assert fastgp.load(io.BytesIO(damaged)).log_likelihood == expected
        except ValueError as error:
            assert "damaged" in str(error)


def rewritten(document=None, members=None, compression=zipfile.ZIP_STORED, source=VERSION_1):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new:
        contents = {name: old.read(name) for name in old.namelist()}
        contents["model.json"] = json.dumps(json.loads(contents["model.json"]) | (document or {}))
        for name, content in (contents | (members or {})).items():
            new.writestr(name, content)
    return file


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def with_array(model, name, change):
    with zipfile.ZipFile(path := FOLDER / f"{model}.fastgp") as archive:
        return rewritten(members={name: npy(change(np.load(archive.open(name))))}, source=path)


def npy_header(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


def claiming(size):
    """A file whose directory gives its first member this size."""
    content = bytearray(VERSION_1.read_bytes())
    struct.pack_into("<II", content, content.index(b"PK\x01\x02") + 20, size, size)
    return io.BytesIO(content)


def with_entry(section, **entries):
    with zipfile.ZipFile(VERSION_1) as archive:
        return rewritten({section: json.loads(archive.read("model.json"))[section] | entries})


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (lambda: rewritten({"version": 3}), "format version 3.*newer release"),
        (lambda: rewritten({"format": "other"}), "not a saved fastgp model"),
        (lambda: rewritten({"model": {"class": "fit", "arguments": {}}}), "uses 'fit'"),
        (lambda: rewritten({"data": {}}), "no entry 'X'"),
        (lambda: rewritten(members={"X.npy": npy(np.array([None]))}), "not a C-ordered float64"),
        (lambda: rewritten(members={"Y.npy": npy(np.zeros((2, 2)))}), "Y has shape"),
        (lambda: rewritten(members={"X.npy": npy(np.zeros((99, 2)))[:200]}), "damaged"),
        (lambda: rewritten(members={"model.json": "[" * 10**5}), "damaged"),
        (lambda: rewritten(members={"Y.npy": npy(fastgp.load(VERSION_1).data.Y * np.nan)}), "no observed value"),
        (lambda: rewritten({"model": {"class": "kernels.SE", "arguments": {}}}), "damaged .* not a model"),
        (lambda: with_entry("model", arguments={"noise": 10**400}), "damaged"),
        (lambda: with_entry("report", choices=1.5), "damaged .* choices"),
        (lambda: with_entry("report", at_bounds=[[1]]), "damaged .* at_bounds"),
        (lambda: with_entry("data", outputs=[1, 2]), "damaged .* outputs"),
        (lambda: with_entry("report", converged="yes"), "damaged .* report"),
        (lambda: with_entry("data", outputs=["a", "a"]), "damaged .* same name"),
        (lambda: rewritten(members={"X.npy": npy(np.zeros((9, 2))).replace(b"}", b"(", 1)}), "damaged .* header"),
        (lambda: with_array("labels_three", "Y.npy", lambda Y: Y + 1), "damaged .* impossible"),
        (
            lambda: with_array("solver_inducing_points", "model.solver.points.npy", lambda Z: Z[:, :1]),
            "damaged .* points",
        ),
        (lambda: rewritten(compression=zipfile.ZIP_DEFLATED), "compressed"),
        (lambda: io.BytesIO(pickle.dumps([1])), "not a saved fastgp model"),
    ],
)
def test_foreign_and_newer_files(file, message):
    with pytest.raises(ValueError, match=message):
        fastgp.load(file())


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.fastgp")), ids=lambda path: path.stem)
def test_an_array_of_the_wrong_shape_is_refused(path):
    with zipfile.ZipFile(path) as archive:
        arrays = {name: np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")}
    for name, array in arrays.items():
        if "points" not in name:  # of which any number will do
            with pytest.raises(ValueError):
                wrong = rewritten(members={name: npy(np.concatenate([array, array, array]))}, source=path)
                fastgp.load(wrong)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
def test_a_signal_while_saving_leaves_no_part(name, tmp_path):
    script = f"""
import os, signal, fastgp
post = fastgp.load({str(VERSION_1)!r})
signal.signal(signal.{name}, signal.SIG_DFL)
post.save({str(tmp_path / "first")!r})
assert signal.getsignal(signal.{name}) == signal.SIG_DFL
os.fsync = lambda _: signal.raise_signal(signal.{name})
post.save({str(tmp_path / "second")!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -getattr(signal, name)
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_a_seed_that_a_solver_could_not_use_is_refused():
    with pytest.raises(ValueError, match="seed is None; expected a whole number"):
        fastgp.solvers.ConjugateGradients(seed=None)
