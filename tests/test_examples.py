"""Each example runs, and shows what it says that it shows."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.metrics import average_precision_score

from tests.pages import ROOT

EXAMPLES = ROOT / "examples"
IN_TESTS_OF_THE_SERVICE = "kafka_fraud"


@pytest.fixture(autouse=True)
def in_an_empty_folder_with_no_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example"])
    monkeypatch.chdir(tmp_path)


def run(name):
    """The names that the example defines."""
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def output_of(name):
    """In a process of its own, for an example that starts others."""
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


def numbers_in(text):
    return [float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?", text)]


def test_every_example_has_a_test():
    tested = re.findall(r'(?:run|output_of)\("(\w+)"\)', Path(__file__).read_text("utf-8"))
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*tested, IN_TESTS_OF_THE_SERVICE}


@pytest.mark.slow
def test_in_the_quickstart_each_of_our_models_beats_the_plain_one_within_its_budget():
    names = run("quickstart")
    for table, budget in ((names["payments"], 0.03), (names["patches"], 0.1)):
        plain, *ours = table.values()
        for row in ours:
            assert row["average_precision"] > 2 * plain["average_precision"]
            assert row["flagged"] == pytest.approx(budget, rel=0.15)


def test_the_examples_own_samplers_meet_their_mixes():
    names = run("own_samplers")
    assert (names["rows"], names["labels"]) == (["b", "e"], [1, 0])
    kept = names["reweighted"].sampler.kept
    assert kept[1] == pytest.approx(kept[0], rel=0.05)


def test_the_example_of_a_queue_learns_and_scores_each_message_once(capsys):
    run("own_queue")
    assert numbers_in(capsys.readouterr().out) == [1_000, 1_000, 3_000, 3_000]


@pytest.mark.slow
def test_the_example_of_partial_fit_gains_from_balanced_batches(capsys):
    run("partial_fit")
    as_they_come, balanced, *_ = numbers_in(capsys.readouterr().out)
    assert balanced > as_they_come + 0.25


@pytest.mark.slow
def test_the_example_of_a_table_gains_recall_and_corrects_its_probabilities():
    names = run("tables")
    assert names["y_new"].mean() == pytest.approx(0.3, abs=0.001)
    assert names["after"] > names["before"] + 0.25
    truth, proba = names["y_test"], names["proba"]
    corrected = names["smote"].correct_proba(proba)[:, 1]
    assert abs(corrected.mean() - truth.mean()) < 0.1 * (proba[:, 1].mean() - truth.mean())
    assert average_precision_score(truth, corrected) > 10 * truth.mean()


@pytest.mark.slow
def test_the_example_of_a_search_does_no_worse_on_new_rows_and_predicts_their_mix():
    names = run("search")
    X, y = names["X_new"], names["y_new"]
    assert names["search"].score(X, y) >= names["plain"].score(X, y)
    assert names["predicted"] == pytest.approx(y.mean(), rel=0.1)
    assert Path("search.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_example_of_dask_multiplies_only_the_frauds_by_ten(capsys):
    run("larger_than_memory")
    good, frauds, good_after, frauds_after = numbers_in(capsys.readouterr().out)
    assert (good + frauds, good_after, frauds_after) == (140_000, good, 10 * frauds)


@pytest.mark.slow
def test_the_example_of_parquet_files_makes_a_balanced_sample_that_stands_for_all():
    n_rows, n_frauds, n_events, mean, true_mean = numbers_in(output_of("parquet_training_set"))
    assert (n_rows, n_frauds) == (4_000, pytest.approx(2_000, abs=1))
    assert n_events == pytest.approx(1_500_000, rel=0.01)
    assert mean == pytest.approx(true_mean, rel=0.1)  # three standard errors


@pytest.mark.slow
def test_the_example_of_flights_is_killed_half_way_and_scores_as_its_backtest():
    output = output_of("flights")
    n_before, n_flights = numbers_in(re.search("Killed after .*", output)[0])
    assert n_flights / 2 <= n_before < n_flights
    assert "1,500 flights were scored, each as in the backtest" in output


@pytest.mark.slow
def test_the_http_example_goes_on_counting_after_its_restart(capsys):
    run("fastapi_service")
    assert re.findall(r"'scored': (\d+)", capsys.readouterr().out) == ["450", "900"]


@pytest.mark.slow
def test_the_example_of_workers_starts_cold_and_then_catches_frauds():
    lines = re.findall(".* ready; .*", output_of("fastapi_workers"))
    (ready_at_first, *_), (ready, n_frauds, n_alerts) = map(numbers_in, lines)
    assert ready_at_first < ready == 100
    assert n_frauds > 0.3 * n_alerts
