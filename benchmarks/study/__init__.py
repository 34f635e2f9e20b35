"""The study of Burnaev, Erofeev and Papanov, again. Run ``python -m benchmarks.study --help``."""
