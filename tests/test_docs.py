"""Every block of code in the manual runs, and so does every example."""

import re
import runpy
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

import fastgp
from fastgp.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def scheduler():
    """The one that `Client()` finds, on the loopback address."""
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **settings) as cluster,
        dask.config.set({"scheduler-address": cluster.scheduler_address}),
    ):
        yield


def run_command(line):
    """Those that would run these tests again, or take many minutes, are only checked."""
    program, *words = shlex.split(line, comments=True)
    if program == "fastgp":
        pytest.importorskip("pyarrow")
        assert main(words) == 0
    elif program == "make":
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
    else:
        words = words[words.index("-m") :]
        assert words[1] == "bench"
        subprocess.run([sys.executable, *words, "--only", "no such case"], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page_runs(page, monkeypatch, request):
    """The blocks of a page share one module and one folder, and a traceback gives the page's own line numbers."""
    text, module = page.read_text("utf-8"), types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    if "Client()" in text:
        request.getfixturevalue("scheduler")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        assert language in ("python", "sh", "text")
        if language == "python":
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec"), vars(module))
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text("utf-8")] == []


@pytest.mark.parametrize(
    "module", ["", "kernels", "likelihoods", "means", "priors", "solvers", "warps", "plot", "sklearn"]
)
def test_the_api_page_has_every_public_name(module):
    rows = [row for row in (ROOT / "docs/api.md").read_text("utf-8").splitlines() if f"`{module}" in row]
    mentioned = re.findall(r"\w+", " ".join(re.findall("`(.*?)`", " ".join(rows))))
    assert set((getattr(fastgp, module) if module else fastgp).__all__).difference(mentioned) == set()


def test_the_command_line_page_has_every_option():
    options = re.findall(r'"(--[a-z-]+)"', (ROOT / "fastgp/cli/arguments.py").read_text("utf-8"))
    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    assert [option for option in options if option not in page] == ["--version"]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(example)])
    try:
        runpy.run_path(str(example), run_name="__main__")
    except SystemExit as stopped:
        if "FASTGP_DATA" in str(stopped.code):
            pytest.skip(stopped.code)
        assert not stopped.code
    assert capsys.readouterr().out
