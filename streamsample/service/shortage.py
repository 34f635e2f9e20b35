"""Tests whether a part of the stream gets next to none of the labels that it should.

The published probabilities say how many labels the part should get for each that the rest gets.
The test is Page's CUSUM (1954) of the labels that are missing:

    for a label in the rest:  evidence += the part's expected labels / the rest's, since the last
    for a label in the part:  evidence -= 5

Evidence counts only as events of the part go unlabelled, so a stream with all its labels has none.
A shortage is suspected from 4 and proven at 20, and either lasts until the evidence is back at 0.
"""

from dataclasses import dataclass

SUSPECTED = 4.0  # if a model learned on until the proof, a recall of 0.8 would end at 0.6
PROVEN = 20.0
RELIEF = 5.0  # so a part that gets a fifth of its expected labels has no shortage
OVERDUE = 3.0  # times the usual gap, which one gap in twenty exceeds by chance
GAPS = 8  # between the rest's labels that are averaged, as one is too noisy to divide by
_TINY = 1e-12


@dataclass(slots=True)
class Shortage:
    evidence: float = 0.0
    is_suspected: bool = False
    is_proven: bool = False
    due: float = 0.0  # labels, which become evidence as events go unlabelled
    in_part: float = 0.0  # expected labels, since the rest had its last
    in_rest: float = 0.0
    usual_in_rest: float = 1.0

    def count_label_in_rest(self, most: float = 1.0, harmless: float = 0.0) -> None:
        """One such label shows at `most` so many to be due, so an outage of all proves nothing.

        A `harmless` shortage for each never adds up.
        """
        self.usual_in_rest += (self.in_rest - self.usual_in_rest) / GAPS
        self.due = min(self.due + self.in_part / (self.usual_in_rest + _TINY), most)
        self.in_part = self.in_rest = 0.0
        self._add(-harmless)

    def expect_in_rest(self, labels: float) -> None:
        """If the rest lacks its labels too, the probabilities were too high. A doubt fades."""
        self.in_rest += labels
        if self.in_rest > OVERDUE * self.usual_in_rest:
            self._add(-labels)

    def count_label_in_part(self, relief: float = RELIEF) -> None:
        self.due = 0.0
        self._add(-relief)

    def count_unlabelled(self, most: float = 1.0) -> None:
        missing = max(min(self.due, most), -1.0)
        self.due -= max(missing, 0.0)
        self._add(missing)

    def _add(self, evidence: float) -> None:
        if evidence > 0.0 or self.evidence:
            self.evidence = min(max(self.evidence + evidence, 0.0), PROVEN)
            self.is_suspected = self.evidence > (0.0 if self.is_suspected else SUSPECTED)
            self.is_proven = self.evidence == PROVEN or (self.is_proven and self.is_suspected)
