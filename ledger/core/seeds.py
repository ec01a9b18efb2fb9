"""The range of seeds, which is that of scikit-learn's `random_state`."""

SEED_COUNT = 2**32
