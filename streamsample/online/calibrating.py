"""What `Calibrated` and `AutoSampler` share: scoring some events before they are learned."""

from __future__ import annotations

from collections.abc import Sequence
from math import floor, inf, log2
from typing import Any

from streamsample._utils.checks import check_number
from streamsample._utils.seeds import generator
from streamsample.core.labels import Label
from streamsample.core.tally import THIN_COUNT
from streamsample.online import priors
from streamsample.online.models import accepted
from streamsample.online.odds import Odds, Proba, normalised
from streamsample.online.wrapper import TrainingWrapper, Wrapper

SCORED_AT_FIRST = 100  # events; the part that is scored then falls off
PLENTY = 0.1  # a rarest class with a larger share than this needs only part of it scored
REFRESH_EVERY = 48  # scored events
COUNTING_MEMORY = 48  # events of a class behind an estimate of its share, or of a relay's rate


class Calibrating(Wrapper):
    """Gives real-stream probabilities from models that train on other mixes.

    It scores every event of a class that is rare, and a weighted sample of the others.
    """

    _scored_per_rare: float  # events of each common class that are scored for each rare one,
    _most_scored: float  # but no more than this part of them

    # These have defaults here, so that a pickle without them loads.
    _slow_mixes: Sequence[Proba] = ()  # of the stream, and then of each model's training
    _n_averaged = 0  # events

    def _start(self, models: Sequence[Any], samplers: Sequence[Any], seed: int | None) -> None:
        """`samplers` holds the one that resamples for each model, or None."""
        self.seed = seed
        self._models, self._samplers = list(models), list(samplers)
        self._scorers = [m.classifier if isinstance(m, TrainingWrapper) else m for m in models]
        self._counts_itself = self.sampler not in self._samplers
        self._odds = Odds(len(models))
        self._skips: dict[Label, int] = {}  # until the class's next scored event,
        self._chances: dict[Label, float] = {}  # which was picked with this chance
        self._stands_for: dict[Label, float] = {}  # events before a relay, for each one here
        self._next_chances: dict[Label, float] = {}
        self._n_scored = self._refresh_at = 0
        self._rng = generator(seed)
        if self.sampler.recent:  # the model inside is trained already, or the mix is known
            self._start_from_history()
            self._refresh()

    def _start_from_history(self) -> None:
        """All that the sampler has counted is a steadier prior than its recent counts."""
        seen = self.sampler.seen
        if seen.keys() == self.sampler.recent.keys():
            self._slow_mixes = [normalised(seen), *({} for _ in self._models)]
            self._n_averaged = seen.total()

    def learn_one(self, x: Any, y: Label, rate: float = 1.0, **kwargs: Any) -> None:
        """Learn from an event.

        If a relay has resampled the stream already, `rate` is how often it passed on events of
        this class. The probabilities then hold for the stream before the relay.
        """
        relayed = rate != 1.0 or self._stands_for
        if relayed and not (type(rate) is float and 0.0 < rate < inf):
            check_number(rate, "rate")
        skips = self._skips.get(y)
        if not skips:
            self.sampler.check(y)
            probas = self._score(x, kwargs)
        if self._counts_itself:
            self.sampler.draw(y)
        for model in self._models:
            if kwargs:
                model.learn_one(x, y, **accepted(model, "learn_one", kwargs))
            else:
                model.learn_one(x, y)
        if relayed:
            mean = self._stands_for.get(y, 1 / rate)
            span = min(1 + self._n_scored / 6, COUNTING_MEMORY)  # early rates are soon stale
            self._stands_for[y] = mean + (1 / rate - mean) / span
        if skips:
            self._skips[y] = skips - 1
        else:
            self._odds.learn(probas, y, 1.0 / (rate * self._chances.get(y, 1.0)))
            self._n_scored += 1
            if self._n_scored >= self._refresh_at or skips is None:
                self._refresh()
            self._pick_next(y)

    def _refresh(self) -> None:
        """Bring the mixes up to date, and the chances of being scored."""
        self._refresh_at = self._n_scored + min(1 + self._n_scored // 16, REFRESH_EVERY)
        recent = self.sampler.recent
        # A class that is gone, or may be a stray label, must not set the pace for the others.
        seen, absent = self.sampler.seen, self.sampler.absent
        shares = [p for c, p in recent.items() if c not in absent and seen[c] >= THIN_COUNT]
        if len(shares) < 2:
            shares = [p for c, p in recent.items() if c not in absent]
        rarest = min(shares) if len(shares) > 1 else 0.0
        self._refresh_priors(recent, rarest, seen.total())

        plenty = 1.0 if self._stands_for else max(rarest / PLENTY, 1.0)
        least = SCORED_AT_FIRST / (self._n_scored + 1)
        for label, share in recent.items():
            ratio = rarest / share
            chance = max(ratio, min(ratio * self._scored_per_rare, self._most_scored))
            self._next_chances[label] = max(chance / plenty, least)

    def _refresh_priors(self, recent: Proba, rarest: float, n_seen: int) -> None:
        real = recent
        if self._stands_for:
            real = normalised({c: p * self._stands_for.get(c, 1.0) for c, p in recent.items()})
        trained = [
            normalised({c: p * s.rate(c) for c, p in recent.items()}) if s else recent
            for s in self._samplers
        ]
        quick = [real, *trained]
        step = priors.slow_step(rarest * (n_seen - self._n_averaged), rarest * n_seen)
        pairs = zip(self._slow_mixes or quick, quick, strict=True)
        self._slow_mixes = [priors.averaged(slow, mix, step) for slow, mix in pairs]
        self._n_averaged = n_seen
        slow_real, *slow_trained = self._slow_mixes
        prior = priors.stream_prior(slow_real, real, recent, rarest)
        self._odds.set_mixes(prior, slow_trained, max(map(priors.lag, slow_trained, trained)))

    def _pick_next(self, y: Label) -> None:
        """Toss a coin for each of the class's coming events, up to the first that is scored."""
        chance = self._next_chances[y]
        if chance >= 1.0:
            self._chances[y], self._skips[y] = 1.0, 0
        else:
            skips = floor(log2(1.0 - self._rng.random()) / log2(1.0 - chance))
            self._chances[y], self._skips[y] = chance, skips

    def _score(self, x: Any, kwargs: dict[str, Any]) -> list[Proba]:
        probas = []
        for model in self._scorers:
            if kwargs:
                probas.append(
                    model.predict_proba_one(x, **accepted(model, "predict_proba_one", kwargs))
                )
            else:
                probas.append(model.predict_proba_one(x))
        return probas

    def _real_proba(self, probas: list[Proba]) -> dict[Label, float]:
        if len(self._odds.real) > 1:
            return self._odds.predict(probas)
        # Until a second class has come, all that is known is how long it has stayed away.
        seen = self.sampler.seen
        if not seen or not any(self._samplers):
            return dict(probas[0])
        return normalised(
            {label: seen[label] + 0.5 for label in {**probas[0], **self.sampler.shares}}
        )

    def _shifted(self, proba: dict[Label, float]) -> dict[Label, float]:
        """Real-stream probabilities as they would be under the desired mix."""
        real, shares = self._odds.real, self.sampler.shares
        if len(real) < 2:
            return proba
        return normalised({c: p * shares.get(c, 0.0) / real[c] for c, p in proba.items()})

    def _balanced_proba(self, probas: list[Proba], real: dict[Label, float]) -> Proba:
        return self._shifted(real)

    def predict_proba_one(self, x: Any, **kwargs: Any) -> dict[Label, float]:
        """The probability of each class in the real stream."""
        return self._real_proba(self._score(x, kwargs))

    def predict_balanced_one(self, x: Any, **kwargs: Any) -> Label:
        """The decision under the desired mix, which favours the rare classes."""
        return self.predict_both_one(x, **kwargs)[0]

    def predict_both_one(self, x: Any, **kwargs: Any) -> tuple[Label, dict[Label, float]]:
        """The balanced decision and the real-stream probabilities, from one scoring."""
        probas = self._score(x, kwargs)
        real = self._real_proba(probas)
        balanced = self._balanced_proba(probas, real)
        return max(balanced, key=balanced.__getitem__, default=None), real
