"""`draw_many`: cutting a batch into blocks, and dealing out the uses that each block gets.

Short blocks follow a change of the mix within a batch. But a block can only match rare events with
the common ones that it holds. So a batch is cut only where its scarcest class is the scarcest on
both sides, and it keeps as many events as a table would, in whatever order they come.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from streamsample.core.controller import REVIEW_PER_CLASS, Controller
from streamsample.core.labels import Label
from streamsample.core.presence import ESTABLISHED, PATIENCE, Tally

# A batch is cut anywhere if its loads are closer than this, and it has every class all along: then
# it has no rare class, only a mix that changes. Without that, one that flips from 5% to 95% would
# stay unbalanced in each half, at a distance of 0.450, not 0.001.
CLEARLY_SCARCE = 1.1
MOST_BLOCKS = 64  # makes a batch of 500,000 events 1.4 times as quick

Block = dict[Tally, np.ndarray]
"""The positions of each class's events."""


def draw_batch(
    controller: Controller, classes: list[Label], codes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, Iterable[Block]]:
    """The uses of each event, whose class is ``classes[code]``, and the blocks that they are in."""
    n_classes = max(len(classes), len(controller.tallies))
    if len(codes) <= REVIEW_PER_CLASS * n_classes:  # a block visits every class, as a review does
        uses = np.array([controller.draw(classes[code]) for code in codes.tolist()], np.int64)
        return uses, map(partial(_as_block, controller, classes), [codes])  # if they are asked for
    uses = np.zeros(len(codes), np.int64)
    batch = _as_block(controller, classes, codes)
    blocks = list(_blocks(batch, len(codes), shortest=2 * controller.period))
    for block in blocks:
        totals = controller.draw_block({tally: len(events) for tally, events in block.items()})
        for tally, total in totals.items():
            deal(uses, block[tally], total, rng)
    return uses, blocks


def weigh(uses: np.ndarray, blocks: Iterable[Block], unweighed: dict[Label, int]) -> np.ndarray:
    """How many events each use stands for. `unweighed` has those that none stands for yet.

    One over the rate would not do, as a block with no rare event gives the others a rate of 0.
    """
    weights = np.zeros(len(uses))
    for block in blocks:
        for tally, positions in block.items():
            n_events = unweighed.pop(tally.label, 0) + len(positions)
            if n_uses := uses[positions].sum():
                weights[positions] = (uses[positions] > 0) * (n_events / n_uses)
            elif tally.share:
                unweighed[tally.label] = n_events
    return weights


def _as_block(controller: Controller, classes: list[Label], codes: np.ndarray) -> Block:
    tallies = map(controller.tally_of, classes)
    return dict(zip(tallies, positions_by_class(codes, len(classes)), strict=True))


def _blocks(batch: Block, size: int, shortest: int) -> Iterator[Block]:
    n_parts = min(size // shortest, MOST_BLOCKS)
    if n_parts < 2:
        yield batch
        return
    edges = np.arange(n_parts + 1) * size // n_parts
    arrived = {tally: events.searchsorted(edges) for tally, events in batch.items()}
    loads = [arrived[tally] / tally.share for tally in _contenders(batch, size)]
    for start, end in pairwise(free_cuts(np.array(loads)) if loads else [0, n_parts]):
        yield {
            tally: batch[tally][so_far[start] : so_far[end]]
            for tally, so_far in arrived.items()
            if so_far[start] < so_far[end]
        }


def _contenders(batch: Block, size: int) -> list[Tally]:
    """The classes that could be the batch's scarcest. Stray labels are too sparse to be present."""
    wanted = [tally for tally in batch if tally.share]
    fewest = ESTABLISHED * max(size / PATIENCE, 1)
    solid = [tally for tally in wanted if tally.present or len(batch[tally]) >= fewest]
    return solid if len(solid) > 1 else wanted


def positions_by_class(codes: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Where each class's events are, in ascending order."""
    if n_classes <= 2:  # two comparisons are quicker than a sort
        return [(codes == code).nonzero()[0] for code in range(n_classes)]
    ends = np.bincount(codes).cumsum()
    return np.split(codes.argsort(kind="stable"), ends[:-1])


def free_cuts(loads: np.ndarray) -> list[int]:
    """The places at which a cut costs no scarce events.

    `loads` has a row for each class, and in it the class's load up to each possible cut. The first
    place is the start of the batch, and the last is its end.

    >>> free_cuts(np.array([[0, 9, 18, 27], [0, 1, 2, 3]]))
    [0, 1, 2, 3]
    >>> free_cuts(np.array([[0, 10, 20, 27], [0, 0, 0, 3]]))
    [0, 3]
    """
    last = loads.shape[1] - 1
    totals = loads[:, last]
    if totals.max() < CLEARLY_SCARCE * totals.min() and np.diff(loads).all():
        return list(range(last + 1))
    scarcest = loads[totals.argmin()]
    surplus = loads - scarcest
    cuts = [0]
    for place in range(1, last):
        before = surplus[:, place] - surplus[:, cuts[-1]]
        after = surplus[:, last] - surplus[:, place]
        is_on_both_sides = scarcest[cuts[-1]] < scarcest[place] < scarcest[last]
        if is_on_both_sides and np.minimum(before, after).min() >= 0:
            cuts.append(place)
    return [*cuts, last]


def deal(uses: np.ndarray, positions: np.ndarray, total: int, rng: np.random.Generator) -> None:
    """Share `total` uses among the events at `positions`: evenly, and the rest at random."""
    each, rest = divmod(total, len(positions))
    if each:
        uses[positions] = each
    if rest:
        lucky = rng.choice(len(positions), rest, replace=False, shuffle=False)
        uses[positions[lucky]] = each + 1
