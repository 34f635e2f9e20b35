"""Trains on one rank with the manual's loader, and writes down the rows of each batch."""

import json
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import TensorDataset

from tests.pages import ROOT, SNIPPET

LABELS = (torch.arange(6_000) % 25 == 0).long()  # 240 are rare


def recipe():
    snippets = SNIPPET.findall((ROOT / "docs" / "tools.md").read_text("utf-8"))
    names = {}
    exec(next(code for _, code in snippets if "def balanced_loader" in code), names)
    return names["balanced_loader"]


def dataset():
    noise = torch.randn(len(LABELS), 2, generator=torch.Generator().manual_seed(0))
    return TensorDataset(torch.arange(len(LABELS)), noise + 2 * LABELS[:, None], LABELS)


def train(folder, rank):
    distributed.init_process_group("gloo", (folder / "meeting").as_uri(), world_size=2, rank=rank)
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    epochs = []
    for epoch in range(3):
        epochs.append([])
        for rows, X, y in recipe()(dataset(), LABELS, epoch, rank, n_ranks=2):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(X), y).backward()  # waits for the other rank
            optimizer.step()
            epochs[-1].append(rows.tolist())
    recall = model.module(dataset()[LABELS == 1][1]).argmax(dim=1).float().mean().item()
    (folder / f"{rank}.json").write_text(json.dumps({"epochs": epochs, "recall": recall}))
    distributed.destroy_process_group()


if __name__ == "__main__":
    train(Path(sys.argv[1]), rank=int(sys.argv[2]))
