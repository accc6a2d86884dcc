import numpy as np


def samples(seed):
    """Noisy points along y = 3x + 1."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, 10_000)
    return x, 3 * x + 1 + random.normal(0, 0.1, x.size)
