"""Train one model with and without sampling, on real data that ships with river.

The data are UCI's Image Segmentation set (Vision Group, University of Massachusetts). The task
is to spot the patches of one kind, foliage, among the six others.
"""

from river import datasets, linear_model, preprocessing

from streamsample import AutoSampler, Calibrated, RandomUnderSampler, ReplayOverSampler
from streamsample.evaluate import compare

DESIRED = {False: 0.5, True: 0.5}
stream = [(x, kind == "foliage") for x, kind in datasets.ImageSegments()]
logistic = linear_model.LogisticRegression

under = RandomUnderSampler(logistic(), DESIRED, seed=1)
classifiers = {
    "no sampling": logistic(),
    "under-sampled": under,
    "replay": ReplayOverSampler(logistic(), DESIRED, seed=1),
    "replay, calibrated": Calibrated(ReplayOverSampler(logistic(), DESIRED, seed=1)),
    "auto": AutoSampler(logistic(), seed=1),
}
models = {name: preprocessing.StandardScaler() | model for name, model in classifiers.items()}
table = compare(models, stream)

print(f"The under-sampler's mix:\n\n{under.sampler.summary()}\n")
print(f"Each event was predicted, then learned:\n\n{table}")
