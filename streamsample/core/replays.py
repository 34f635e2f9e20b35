"""Over-sampling that spreads the repeats over the stream, instead of making them in a burst.

One class leads. Each of its events makes every other class owed

    quota(class) / quota(leader)

uses, which that class's own events and replays then pay. This needs no estimate of how rare a
class is, so it is exact from the class's first event. A class that gets far ahead takes the lead.

Replay suits a class that comes steadily. One that comes in bursts would be replayed all through its
gaps, from the few events that it has had, and those would outweigh its later ones for good. So it
may lag, and its next burst pays: each fresh event is repeated owed / burst length times.
"""

from math import floor

from streamsample._utils.state import stored_as
from streamsample.core.controller import MAX_REPEATS, Controller
from streamsample.core.labels import Label
from streamsample.core.presence import Tally

# Events that a class may be ahead, or that may wait for their replay. With 1, a balanced stream
# gets 20% more updates, not 1%.
LEEWAY = 100
BURST_LAG = 300  # uses. With 1, naive Bayes on satimage has an average precision of 0.73, not 0.77
# The leader is replayed only if it turns rare. Keeping few of its events saves a fifth of our time.
LEADER_STRIDE = 32
# What is left of the counts after each run. With 1, a class that has had one burst of 500 passes
# for bursty over its next 500 single events, not 30.
FADE = 7 / 8


@stored_as("bursts")
class Bursts:
    """`lengths` has the mean length of a run, for each class whose runs average two or more."""

    def __init__(self) -> None:
        self.lengths: dict[Label, float] = {}
        self.running: Label = None  # the class of the present run; None ends it
        self.counts: dict[Label, tuple[float, float]] = {}  # of events, and of runs

    def count(self, y: Label) -> None:
        # One empty run to start with, so that a first pair of events is not yet a habit.
        events, runs = self.counts.get(y, (0.0, 1.0))
        if y != self.running:
            self.running = y
            events *= FADE
            runs = runs * FADE + 1.0
        events += 1.0
        self.counts[y] = (events, runs)
        if events >= 2.0 * runs:
            self.lengths[y] = events / runs
        else:
            self.lengths.pop(y, None)


@stored_as("replay_schedule")
class ReplaySchedule:
    """Says which classes to replay after each event, to meet an over-sampler's target."""

    def __init__(self) -> None:
        self.leader: Label = None
        self.ratios: dict[Label, float] = {}  # uses of each other class for one of the leader
        self.owed: dict[Label, float] = {}
        self.backlog: list[Label] = []
        self.bursts = Bursts()
        self.n_led = 0  # events of the leader
        self.is_worth_keeping = True  # the last event, for replay
        self.n_reviews = 0  # the sampler's, when the ratios were worked out

    def after(self, y: Label, controller: Controller, most: int) -> list[Label] | None:
        """Count an event, and return the classes to replay one event of after it, up to `most`.

        Returns None for a class with share 0, whose own event is not to be used either.
        """
        tally = controller.observe(y)
        if not tally.share:
            return None
        if controller.n_reviews != self.n_reviews or y not in self.owed:
            self._follow(controller, tally)
        self.is_worth_keeping = True
        if y == self.leader:
            self.bursts.running = None
            self.n_led += 1
            self.is_worth_keeping = self.n_led % LEADER_STRIDE == 0
            self._keep_step(controller)
        elif y in self.ratios:
            self.owed[y] -= 1.0
            self.bursts.count(y)
            self._repay_in_burst(y, most)
            self._contest_lead(controller, tally)

        due = self.backlog
        if len(due) <= most:
            self.backlog = []
        else:
            self.backlog = due[most:]
            del due[most:]
        for label in due:
            controller.record_uses(label, 1.0)
        return due

    def _keep_step(self, controller: Controller) -> None:
        is_swamped = len(self.backlog) > LEEWAY
        bursty = self.bursts.lengths
        for label, ratio in self.ratios.items():
            owed = self.owed[label] + ratio
            # One stays owed, so that classes that take turns need no replays.
            lag = BURST_LAG if label in bursty else 1
            if owed >= lag + 1:
                replays = floor(owed) - lag
                owed -= replays
                if is_swamped or replays > MAX_REPEATS:
                    controller.warner.fall_short(controller.tallies[label], replays)
                else:
                    self.backlog += [label] * replays
            self.owed[label] = owed

    def _repay_in_burst(self, y: Label, most: int) -> None:
        if y in self.bursts.lengths and self.owed[y] > 0.0:
            repeats = min(floor(self.owed[y] / self.bursts.lengths[y]), most)
            self.owed[y] -= repeats
            self.backlog += [y] * repeats

    def _contest_lead(self, controller: Controller, tally: Tally) -> None:
        leader = controller.tallies[self.leader]
        leeway = min(LEEWAY, leader.count + leader.forgotten)
        if self.owed[tally.label] >= -leeway:
            return
        if controller.target.multiplier and tally.count < leader.count:
            self.owed[tally.label] = -leeway  # a multiplier is measured from the largest class
        else:
            self.owed[tally.label] = 0.0
            self.leader = tally.label
            self._follow(controller, tally)

    def _follow(self, controller: Controller, arrived: Tally) -> None:
        """Work out the ratios. A class that the user has named is replayed even while away."""
        leader = controller.tallies.get(self.leader)
        if leader is None or not leader.share:
            leader = arrived
        is_named = controller.target.shares is not None
        self.leader = leader.label
        self.n_reviews = controller.n_reviews
        self.ratios = {}
        for label, tally in controller.tallies.items():
            if not (tally.seen and tally.share):
                continue
            self.owed.setdefault(label, 0.0)
            if tally is leader or not (tally.balanced or is_named):
                continue
            if controller.target.multiplier:
                self.ratios[label] = controller.quota(tally) / controller.quota(leader)
            else:
                self.ratios[label] = tally.share / leader.share
        self.backlog = [label for label in self.backlog if controller.tallies[label].share]
