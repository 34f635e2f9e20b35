"""Build api.md from the docstrings. Run ``python docs/build_api.py`` after changing one."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

PACKAGES = ["streamsample", "streamsample.batch", "streamsample.service", "streamsample.evaluate"]
PAGE = Path(__file__).with_name("api.md")
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S[^\n]*)\n((?:[ ].*\n?)*)", re.MULTILINE)


def build() -> str:
    parts = ["# API reference", "Built from the docstrings by `python docs/build_api.py`."]
    packages = list(map(importlib.import_module, PACKAGES))
    for package in packages:
        parts.append(f"`{package.__name__}`: " + ", ".join(package.__all__))
    described: dict[object, str] = {}
    for package in packages:
        parts.append(f"## {package.__name__}")
        for name in package.__all__:
            thing = getattr(package, name)
            parts += [f"### {name}", *_call(name, thing), _markdown(inspect.getdoc(thing) or "")]
            if inspect.isclass(thing):
                parts += _members(thing, f"{package.__name__}.{name}", described)
    return "\n\n".join(filter(None, parts)) + "\n"


def _call(name, thing):
    if inspect.isclass(thing) and issubclass(thing, BaseException):
        return []
    return [
        "```text\n"
        + textwrap.fill(name + _signature(thing), 96, subsequent_indent="    ")
        + "\n```"
    ]


def _signature(thing):
    bare = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(thing).parameters.values()
        if p.name != "self"
    ]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(bare)))


def _members(cls, title, described):
    """The public methods and properties that we define. Shared ones are described only once."""
    lines, shared = [], {}
    for name in dir(cls):
        member = getattr(cls, name, None)
        function = member.fget if isinstance(member, property) else member
        ours = inspect.isfunction(function) and function.__module__.startswith("streamsample")
        if name.startswith("_") or not ours or not member.__doc__:
            continue
        if (first := described.setdefault(member, title)) != title:
            shared.setdefault(first, []).append(f"`{name}`")
            continue
        call = "" if isinstance(member, property) else _signature(member)
        text = textwrap.indent(_markdown(inspect.getdoc(member)), "  ").lstrip()
        lines.append(f"- **`{name}{call}`** {text}")
    lines += [f"- {', '.join(names)}: as for `{first}`." for first, names in shared.items()]
    return ["\n".join(lines)]


def _markdown(docstring):
    summary, *sections = SECTION.split(docstring.replace("``", "`"))
    parts = [_code_fenced(summary.strip())]
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading in ("Parameters", "Attributes"):
            rows = [
                f"| `{names.split(' :')[0]}` | {' '.join(text.split()).replace('|', '&#124;')} |"
                for names, text in ENTRY.findall(body.strip() + "\n")
            ]
            parts.append("\n".join([f"| {heading[:-1].lower()} | |", "|---|---|", *rows]))
        else:
            parts.append(_code_fenced(body.strip()))
    return "\n\n".join(parts)


def _code_fenced(text):
    """Examples run as doctests where they stand, in the source."""
    return "\n\n".join(f"```py\n{p}\n```" if p.startswith(">>>") else p for p in text.split("\n\n"))


if __name__ == "__main__":
    PAGE.write_text(build(), "utf-8")
