"""Train a scikit-learn model on balanced mini-batches from an endless stream."""

from itertools import islice

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.neural_network import MLPClassifier

from streamsample import StreamSampler


def readings(seed):
    """Two sensors for ever. One reading in a hundred is a fault, which raises both."""
    rng = np.random.default_rng(seed)
    while True:
        fault = int(rng.random() < 0.01)
        yield rng.normal(1.5 * fault, size=2), fault


def as_arrays(events):
    X, y = zip(*events, strict=True)
    return np.array(X), np.array(y)


stream = readings(seed=1)
sampler = StreamSampler(method="over", seed=1)
feeds = {
    "as they come": iter(lambda: list(islice(stream, 64)), None),
    "balanced": sampler.batches(readings(seed=1), 64),
}
X_test, y_test = as_arrays(islice(readings(seed=2), 10_000))
for name, batches in feeds.items():
    model = MLPClassifier(random_state=1)
    for batch in islice(batches, 300):
        model.partial_fit(*as_arrays(batch), classes=[0, 1])
    print(f"{name}: balanced accuracy {balanced_accuracy_score(y_test, model.predict(X_test)):.2f}")
print(f"\n{sampler.summary()}")
