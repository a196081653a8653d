"""Every file that a release has written still opens, whole, and gives the answers that it gave then."""

import io
import json
import zipfile

import numpy as np
import pytest
from contract import assert_close
from saved_models import ANSWERS, FOLDER, answers

import fastgp
from fastgp.io import registry

RECORDED = json.loads(ANSWERS.read_text())


def contents(file):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members.pop("model.json"))
    del document["written_by"], document["version"]
    return document, members


def assert_contains(new, old, path="model.json"):
    """A later release may add entries, but neither drop nor change one."""
    if isinstance(old, dict):
        for key in old:
            assert_contains(new[key], old[key], f"{path}.{key}")
    elif isinstance(old, list):
        for position, (later, earlier) in enumerate(zip(new, old, strict=True)):
            assert_contains(later, earlier, f"{path}.{position}")
    else:
        assert new == old, path


@pytest.mark.parametrize("name", RECORDED)
def test_nothing_is_lost(name):
    fastgp.load(FOLDER / f"{name}.fastgp").save(file := io.BytesIO())
    for new, old in zip(contents(file), contents(FOLDER / f"{name}.fastgp"), strict=True):
        assert_contains(new, old)


@pytest.mark.parametrize("name", RECORDED)
def test_the_answers_are_the_same(name):
    """An approximation is free to improve a little."""
    post, expected = fastgp.load(FOLDER / f"{name}.fastgp"), RECORDED[name]
    found = answers(post)
    assert found["kind"] == expected["kind"] and "Posterior" in repr(post) and str(post)
    for part in ("mean", "std", "log_likelihood"):
        assert_close(found[part], np.array(expected[part]), 1e-7 if post.exact else 0.01)


def test_every_class_has_a_file():
    text = "".join(json.dumps(contents(FOLDER / f"{name}.fastgp")[0]) for name in RECORDED)
    assert [name for name in registry.classes() if f'"class": "{name}"' not in text] == []
