import json
import os
import subprocess
import sys
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from streamsample import StreamSampler
from tests.pages import ROOT
from tests.tools.distributed import LABELS, dataset, recipe


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of two ranks saw, with two workers each."""
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "tests.tools.distributed", folder]
    on_loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    jobs = [subprocess.Popen([*command, rank], cwd=ROOT, env=on_loopback) for rank in "01"]
    try:
        assert [job.wait(timeout=300) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


def test_two_ranks_train_in_step_on_balanced_epochs_that_are_new_and_repeatable(ranks):
    common = []
    for first, second in zip(*(rank["epochs"] for rank in ranks), strict=True):
        assert len(first) == len(second) == 4
        rows = set(chain(*first, *second))
        assert LABELS[list(rows)].bincount().tolist() == [240, 240]
        assert all(0.25 < LABELS[batch].float().mean() < 0.75 for batch in first + second)
        common.append({row for row in rows if not LABELS[row]})
    assert len(set.union(*common)) > 0.9 * sum(map(len, common))
    assert ranks[0]["recall"] == ranks[1]["recall"] > 0.8

    def batches(seed):
        return list(recipe()(dataset(), LABELS.tolist(), 2, 1, n_ranks=2, seed=seed).batch_sampler)

    assert batches(seed=0) == ranks[1]["epochs"][2] != batches(seed=1)


@pytest.mark.parametrize("n_ranks", [1, 4, 7])
def test_an_epoch_has_every_class_of_a_shuffled_series_and_as_many_rows_for_each_rank(n_ranks):
    labels = pd.Series(np.repeat(["a", "b", "c"], [5_000, 500, 43])).sample(frac=1, random_state=0)
    shares = [recipe()(labels.index, labels, 0, rank, n_ranks).sampler for rank in range(n_ranks)]
    assert set(map(len, shares)) == {192 if n_ranks == 1 else 64}
    assert labels.iloc[list(set(chain(*shares)))].value_counts().tolist() == [43, 43, 43]


class Shards(IterableDataset):
    """Shards with more or fewer rare rows."""

    def __init__(self, rank):
        self.rank = rank

    def __iter__(self):
        shard = 2 * self.rank + get_worker_info().id
        events = [(row, int(row % (10 + 10 * shard) == 0)) for row in range(2_000)]
        return StreamSampler(seed=shard).batches(events, 64, n_batches=5)


@pytest.mark.parametrize("rank", [0, 1])
def test_uneven_shards_give_each_rank_the_same_number_of_batches(rank):
    loader = DataLoader(Shards(rank), batch_size=None, num_workers=2)
    assert [sum(y for _, y in batch) for batch in loader] == [32] * 10
