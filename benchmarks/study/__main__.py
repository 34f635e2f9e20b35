"""Compare resampling strategies as Burnaev, Erofeev and Papanov did, and on nested folds.

Each result is saved as it ends: run the same command again to go on after a stop. After a change
to the code, delete the results or name another folder.
"""

import argparse
from pathlib import Path

from benchmarks.study.pools import keel_names
from benchmarks.study.report import draw_curves, print_report, score_tables
from benchmarks.study.runs import list_jobs, read_results, run_missing

QUICK_SETS = 3


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    add = parser.add_argument
    add("--artificial", type=int, default=200, metavar="N", help="sets; the paper has 1000")
    add("--quick", action="store_true", help=f"only {QUICK_SETS} sets of each pool")
    add("--jobs", type=int, default=1, metavar="N", help="processes; -1 for one on each core")
    add(
        "--results",
        type=Path,
        default=Path(__file__).parents[1] / "results" / "study",
        metavar="FOLDER",
    )
    add("--plot", type=Path, metavar="FILE", help="for the curves; default: beside the results")
    options = parser.parse_args(arguments)
    if options.artificial < 1:
        parser.error(f"--artificial must be at least 1, got {options.artificial}")

    some = slice(QUICK_SETS if options.quick else None)
    sets = {"real": keel_names()[some], "artificial": range(options.artificial)[some]}
    jobs = list_jobs(sets)
    run_missing(jobs, options.results, options.jobs)
    tables = score_tables(read_results(jobs, options.results))
    print_report(tables)
    plot = options.plot or options.results / "dolan-more.png"
    draw_curves(tables).savefig(plot, dpi=100)
    print(f"\nThe curves are in {plot}")


if __name__ == "__main__":
    main()
