"""Cuts numbers into bands of about equal size."""

import numpy as np


def band_edges(sample: np.ndarray, bands: int) -> np.ndarray:
    """The lowest value of each band but the first. Ties make fewer bands, never an empty one."""
    if not len(sample):
        return sample
    edges = np.quantile(sample, np.arange(1, bands) / bands, method="higher")
    above_least = sample[sample > sample.min()]
    # A value that fills the lowest band, as zero does for counts, gets it to itself.
    return np.unique(np.maximum(edges, above_least.min())) if len(above_least) else above_least


def band_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, values, "right")
