"""Many ranges of rows at once."""

import numpy as np


def spread_spans(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every row of each `start:end`, in order: the number of its span, and the row."""
    lengths = end - start
    span = np.repeat(np.arange(len(lengths)), lengths)
    return span, np.arange(len(span)) + (end - np.cumsum(lengths))[span]
