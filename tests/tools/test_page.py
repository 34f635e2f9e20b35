"""The manual's recipes for SHAP, ONNX and Hugging Face, on the real libraries."""

import numpy as np
import pandas as pd
import pytest
import shap
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn.datasets import make_classification

from streamsample.batch import SMOTE, RandomUnderSampler, ResampledBagging
from tests.pages import ROOT, run_snippets


def test_the_page_of_other_tools_runs_and_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_snippets(ROOT / "docs" / "tools.md")


@pytest.fixture(params=[([0, 1], SMOTE), (["ok", "fraud", "refund"], RandomUnderSampler)], ids=str)
def fitted(request):
    labels, sampler = request.param
    weights = [0.8, 0.1, 0.1][: len(labels) - 1]
    X, y = make_classification(
        600, n_informative=4, n_classes=len(labels), weights=weights, random_state=0
    )
    frame = pd.DataFrame(X.astype(np.float32)).add_prefix("x")
    model = ResampledBagging(sampler(), n_estimators=20, random_state=0)
    return model.fit(frame[:500], np.array(labels)[y[:500]]), frame[500:]


def test_shap_values_add_up_to_the_baggings_own_probabilities(fitted):
    model, rows = fitted
    explanation = shap.TreeExplainer(model.to_random_forest())(rows)
    total = explanation.base_values + explanation.values.sum(axis=1)
    assert total == pytest.approx(model.predict_proba(rows), abs=1e-6)


def test_onnx_gives_the_baggings_own_probabilities_and_labels(fitted):
    model, rows = fitted
    exported = to_onnx(model.to_random_forest(), rows.to_numpy(), options={"zipmap": False})
    session = InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])
    labels, proba = session.run(None, {"X": rows.to_numpy()})
    expected = model.predict_proba(rows)
    assert proba == pytest.approx(expected, abs=1e-5)
    is_clear = expected.max(axis=1) > 0.51
    assert labels[is_clear].tolist() == model.predict(rows)[is_clear].tolist()
