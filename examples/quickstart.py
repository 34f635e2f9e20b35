"""Train one model with and without sampling, on real data that ships with river.

The data are UCI's Image Segmentation set (Vision Group, University of Massachusetts). The task
is to spot the patches of cement, which are one in seven.
"""

from river import datasets, tree

from streamsample import AutoSampler, FocusedUnderSampler, RandomUnderSampler, Thresholded
from streamsample.evaluate import compare

stream = [(x, kind == "cement") for x, kind in datasets.ImageSegments()]
new_tree = tree.HoeffdingTreeClassifier

focused = FocusedUnderSampler(new_tree(), {False: 0.5, True: 0.5}, seed=1)
classifiers = {
    "no sampling": new_tree(),
    "random under-sampling": RandomUnderSampler(new_tree(), seed=1),
    "focused under-sampling": focused,
    "auto": AutoSampler(new_tree(), seed=1),
}
# Each gets the same budget: a reviewer has the time for one patch in ten.
models = {name: Thresholded(model, alert_rate=0.1) for name, model in classifiers.items()}
table = compare(models, stream)

print(f"The focused under-sampler's mix:\n\n{focused.sampler.summary()}\n")
print(f"Each event was predicted, then learned:\n\n{table}")
