"""Runs the snippets of a page of the manual."""

import doctest
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SNIPPET = re.compile(r"^```(python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_snippets(page, until=None):
    """Those before the text `until`, or all. Returns the names that they define."""
    text = page.read_text("utf-8")
    names = {"__name__": "snippet"}
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for language, code in SNIPPET.findall(text[: until and text.index(until)]):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            session = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), 0)
            assert runner.run(session, clear_globs=False).failed == 0
            names = session.globs
    return names
