"""Run benchmark suites and print their results as Markdown tables."""

import argparse
import importlib
import os
import pkgutil
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import suites

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
LIBRARIES = ("river", "imbalanced-learn", "scikit-learn", "numpy")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"of {SUITES}; default: all")
    parser.add_argument("--quick", action="store_true", help="small inputs only")
    parser.add_argument("--data", type=Path, help="real data: streams/, delayed/ and tables/")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite {sorted(unknown)}; choose from {SUITES}")

    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {libraries}")
    for name in options.suites or SUITES:
        print(f"\n## {name}", flush=True)
        importlib.import_module(f"benchmarks.suites.{name}").run(options)


if __name__ == "__main__":
    main()
