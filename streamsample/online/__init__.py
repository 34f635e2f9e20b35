"""river classifiers built on `StreamSampler`."""
