"""Over-sample a frame of mixed columns, train on it, and get true probabilities back."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from streamsample.batch import SMOTE

rng = np.random.default_rng(0)
fraud = rng.random(8_000) < 0.03
payments = pd.DataFrame(
    {
        "log_amount": rng.normal(3 + 1.5 * fraud),
        "attempts": pd.arrays.IntegerArray(1 + rng.poisson(0.3 + fraud), rng.random(8_000) < 0.1),
        "channel": pd.Categorical(np.where(rng.random(8_000) < 0.4 + 0.4 * fraud, "web", "shop")),
        "new_device": rng.random(8_000) < 0.1 + 0.4 * fraud,
    }
)
X_train, X_test, y_train, y_test = train_test_split(payments, fraud, stratify=fraud, random_state=0)

# Resample the training rows only: the test rows keep the real mix.
smote = SMOTE(desired_dist={False: 0.7, True: 0.3}, random_state=0)
X_new, y_new = smote.fit_resample(X_train, y_train)
print(f"Before: {len(X_train):,} rows, {y_train.mean():.1%} fraud.")
print(f"After: {len(X_new):,} rows, {y_new.mean():.1%} fraud.")

print("\nThe last synthetic row, between its two parents:")
parents = X_train.iloc[[smote.sample_indices_[-1], smote.partner_indices_[-1]]]
family = pd.concat([parents.iloc[:1], X_new.tail(1), parents.iloc[1:]])
print(family.set_axis(["source", "synthetic", "partner"]))

model = HistGradientBoostingClassifier(max_iter=40, max_depth=3, random_state=0)
before = recall_score(y_test, model.fit(X_train, y_train).predict(X_test))
after = recall_score(y_test, model.fit(X_new, y_new).predict(X_test))
print(f"\nRecall on fraud: {before:.0%} without SMOTE, {after:.0%} with it.")

proba = model.predict_proba(X_test)
print(
    f"Mean predicted risk: {proba[:, 1].mean():.1%} as trained, "
    f"{smote.correct_proba(proba)[:, 1].mean():.1%} corrected, {y_test.mean():.1%} in truth."
)
