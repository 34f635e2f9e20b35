import pickle
from pathlib import Path

import pytest

from tests.stored.tables.make import X, fitted_models, y

RELEASED = sorted(Path(__file__).parent.glob("*.pickle"))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_classifier_opens_whole_and_can_be_fitted_again(path):
    stored = pickle.loads(path.read_bytes())
    for (model, proba), new in zip(stored, fitted_models(), strict=True):
        opened = pickle.loads(pickle.dumps(model))
        assert opened.predict_proba(X) == pytest.approx(proba)
        assert (repr(opened), list(opened.feature_names_in_)) == (repr(new), ["amount", "hour"])
        if hasattr(opened, "sampler_"):
            assert len(opened.sampler_.sample_indices_) == 40
        is_our_check = hasattr(opened, "estimators_")
        with pytest.raises(ValueError, match="in place of" if is_our_check else "same order"):
            opened.predict(X[["hour", "amount"]])
        assert opened.fit(X, y).predict_proba(X) == pytest.approx(new.predict_proba(X))
