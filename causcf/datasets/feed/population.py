"""Users and items: their latent traits, and the feature columns that show a part of them."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from causcf.datasets.feed.settings import Feed

TRAITS = 5  # how much they buy or sell, how much showing matters, and three of taste
_VISIBLE_SHARE = 0.8  # of a trait's variance; no number of features reveals the rest
_FEATURE_NOISE = 0.3
_KINDS = ("score", "group", "amount", "level", "tags", "noise")


@dataclass(frozen=True)
class Population:
    """One row per user, or per item."""

    visible: np.ndarray  # [n, TRAITS]: all that features can show
    buying: np.ndarray  # log-odds added to the chance of a purchase
    response: np.ndarray  # factor on the effect
    taste: np.ndarray  # [3, n]

    @property
    def extra_units(self) -> np.ndarray:
        """For users: the mean quantity of a purchase, beyond the first unit."""
        return 0.8 * sigmoid(1.5 * self.visible[:, 0])

    @property
    def price(self) -> np.ndarray:
        """For items. Those that sell anyway are cheaper, so the ranker puts cheap ones first."""
        return np.exp(3 + 0.6 * self.visible[:, 3].astype(float) - 0.6 * self.buying).round(2)


def draw_users(feed: Feed) -> Population:
    visible, traits = _draw_traits(feed.random("users"), feed.users)
    buying = 0.45 * np.tanh(traits[0]) + 0.15 * np.abs(traits[2])
    response = 0.3 + 1.4 * sigmoid(2 * traits[1] + traits[0] * traits[3])
    return Population(visible, buying, response, np.tanh(traits[2:]))


def draw_items(feed: Feed) -> Population:
    visible, traits = _draw_traits(feed.random("items"), feed.items)
    necessity = traits[0] > _normal_quantile(1 - feed.necessity_share)
    buying = 0.2 * traits[0] + 0.7 * necessity - 0.15 * np.maximum(traits[1], 0)
    response = (0.2 + 2 * sigmoid(2.5 * traits[1] - 1)) * np.where(necessity, 0.15, 1)
    response[traits[1] < _normal_quantile(feed.negative_share)] = -0.3
    return Population(visible, buying.astype("f4"), response.astype("f4"), np.sin(traits[2:]))


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def _normal_quantile(share: float) -> float:
    return NormalDist().inv_cdf(min(max(share, 1e-15), 1 - 1e-15))


def _draw_traits(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    visible, hidden = random.standard_normal((2, TRAITS, count), np.float32)
    return visible.T, _VISIBLE_SHARE**0.5 * visible + (1 - _VISIBLE_SHARE) ** 0.5 * hidden


def draw_features(
    random: np.random.Generator, visible: np.ndarray, count: int, prefix: str
) -> dict[str, pa.Array]:
    """`count` columns. Kinds and traits take turns, so the first five show one trait each."""
    columns = {}
    for index in range(count):
        kind = _KINDS[index % len(_KINDS)]
        trait = visible[:, (index + index // len(_KINDS)) % TRAITS]
        shown = trait + _FEATURE_NOISE * random.standard_normal(len(trait))
        columns[f"{prefix}_{kind}_{index}"] = _draw_column(random, kind, shown, index)
    return columns


def _draw_column(random: np.random.Generator, kind: str, shown: np.ndarray, index: int) -> pa.Array:
    count = len(shown)
    # Shuffled, so that a category's name says nothing about its order.
    names = pa.array([f"{kind[0]}{number}" for number in random.permutation(12)])

    def band(values: np.ndarray) -> np.ndarray:
        return np.digitize(values, np.linspace(-2, 2, len(names) - 1))

    match kind:
        case "score":
            return pa.array((50 + 10 * shown + 2 * shown**3).astype("f4"))
        case "group":
            return names.take(pa.array(band(shown), mask=random.random(count) < 0.03))
        case "amount":
            return pa.array(np.exp(3 + shown).round(2), mask=random.random(count) < 0.1)
        case "level":
            return pa.array((20 * sigmoid(1.5 * shown)).astype("i4"))
        case "tags":
            lengths = random.choice(4, count, p=[0.05, 0.25, 0.4, 0.3])
            tags = band(np.repeat(shown, lengths) + 0.3 * random.standard_normal(lengths.sum()))
            return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), names.take(tags))
    if index // len(_KINDS) % 2:
        return names.take(random.integers(len(names), size=count))
    return pa.array(random.standard_normal(count, np.float32))
