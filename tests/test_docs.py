"""The README, the manual and the examples run as they stand."""

import re
import subprocess
import sys

import pytest

import streamsample
from streamsample import batch, evaluate, service
from tests.pages import ROOT, SNIPPET, run_snippets

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# The one that is left out is run by tests/service/test_examples.py, which also checks its figures.
EXAMPLES = sorted(p for p in (ROOT / "examples").glob("*.py") if p.name != "kafka_fraud.py")
# Its snippets, and the examples in a folder of that name, are run by tests/tools.
WITH_SNIPPETS = [p for p in PAGES if SNIPPET.search(p.read_text("utf-8")) and p.stem != "tools"]
LINK = re.compile(r"\]\((?!https?:)([^)#]+)")
ENTRY = re.compile(r"^::: (\S+)", re.MULTILINE)


def case(path, is_slow):
    return pytest.param(path, id=path.name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize("page", [case(p, p.name == "tutorial.md") for p in WITH_SNIPPETS])
def test_snippets_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_snippets(page)


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in LINK.findall(page.read_text("utf-8"))]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("example", [case(p, p.name != "quickstart.py") for p in EXAMPLES])
def test_example_runs(example, tmp_path):
    done = subprocess.run(
        [sys.executable, example], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout


def test_the_reference_lists_every_public_name():
    pages = (ROOT / "docs" / "reference").glob("*.md")
    listed = {name for page in pages for name in ENTRY.findall(page.read_text("utf-8"))}
    packages = [streamsample, batch, evaluate, service]
    assert listed == {f"{each.__name__}.{name}" for each in packages for name in each.__all__}
