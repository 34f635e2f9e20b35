"""How far the learning is behind the scoring."""

from dataclasses import dataclass

MEMORY = 200  # learned events


@dataclass(slots=True)
class Backlog:
    """It goes by places in the queue, of which some hold no event that will be learned."""

    front: int
    peak: float = 0.0  # it falls slowly, as a batch of labels empties the queue only for a moment
    places_per_event: float = 1.0

    def lag_at(self, front: int, end: int) -> float:
        """In learned events. Call it for each, with the places that are yet to have their turn."""
        passed = front - self.front
        self.front = front
        self.places_per_event += (max(passed, 1) - self.places_per_event) / MEMORY
        self.peak = max(end - front, self.peak - passed / 2)
        return self.peak / self.places_per_event
