"""scikit-learn's tags for a sampler, with those that imbalanced-learn's checks read."""

from dataclasses import dataclass

from sklearn.utils import InputTags, Tags, TargetTags


@dataclass
class _InputTags(InputTags):
    dataframe: bool = True


class _SamplerTags:
    sample_indices = True


class _Tags(Tags):
    sampler_tags = _SamplerTags()


def sampler_tags() -> Tags:
    """The tags of a sampler that takes any table."""
    inputs = _InputTags(sparse=True, string=True, categorical=True, allow_nan=True)
    return _Tags("sampler", TargetTags(required=True), input_tags=inputs)
