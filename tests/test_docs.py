"""The README and the manual run as they stand."""

import re

import pytest

import streamsample
from streamsample import batch, evaluate, service
from tests.pages import ROOT, SNIPPET, run_snippets

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its snippets, and the examples in a folder of that name, are run by tests/tools.
WITH_SNIPPETS = [p for p in PAGES if SNIPPET.search(p.read_text("utf-8")) and p.stem != "tools"]
LINK = re.compile(r"\]\((?!https?:)([^)#]+)")
ENTRY = re.compile(r"^::: (\S+)", re.MULTILINE)
SLOW = {"README", "tutorial", "choosing"}  # they fit many models


def case(page):
    return pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.stem in SLOW else [])


@pytest.mark.parametrize("page", list(map(case, WITH_SNIPPETS)))
def test_snippets_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_snippets(page)


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in LINK.findall(page.read_text("utf-8"))]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.slow
def test_the_readmes_models_beat_chance_and_the_plain_model():
    page = run_snippets(ROOT / "README.md", until="On a table")
    decision, proba = page["model"].predict_both_one({"shop": "shop 3", "amount": 400.0})
    assert decision == 1
    assert proba[1] > 0.5
    plain = page["tree"].HoeffdingTreeClassifier()
    table = evaluate.compare({"plain": plain, "under": page["sampled"].clone()}, page["patches"])
    assert table["under"]["average_precision"] > 2 * table["plain"]["average_precision"]


def test_the_reference_lists_every_public_name():
    pages = (ROOT / "docs" / "reference").glob("*.md")
    listed = {name for page in pages for name in ENTRY.findall(page.read_text("utf-8"))}
    packages = [streamsample, batch, evaluate, service]
    assert listed == {f"{each.__name__}.{name}" for each in packages for name in each.__all__}
