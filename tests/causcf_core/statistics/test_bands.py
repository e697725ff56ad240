import numpy as np
import pytest

from causcf_core.statistics.bands import band_edges, band_of


@pytest.mark.parametrize(
    ("values", "sizes"), [(range(12), [3, 3, 3, 3]), ([0] * 18 + [1, 5], [18, 2]), ([7, 7], [2]), ([], [])]
)
def test_bands_are_even_but_for_ties(values, sizes):
    values = np.array(values, float)
    assert np.bincount(band_of(values, band_edges(values, 4))).tolist() == sizes
