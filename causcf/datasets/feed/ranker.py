"""What each session is served, and its chances of leading to a purchase of each item."""

from dataclasses import dataclass, replace

import numpy as np

from causcf.datasets.feed.population import Population, draw_items, draw_users, sigmoid
from causcf.datasets.feed.settings import Feed

_CANDIDATES_PER_SLOT = 1.25
_RANKER_NOISE = 0.5
_PILOT_PAIRS = 120_000


@dataclass(frozen=True)
class Slates:
    """[sessions, slots], in the order served."""

    item: np.ndarray
    log_odds: np.ndarray  # of buying unseen, before `Market.intercept`
    response: np.ndarray  # the effect, before `Market.effect_scale`


@dataclass(frozen=True)
class Market:
    feed: Feed
    users: Population
    items: Population
    intercept: float = 0.0
    effect_scale: float = 0.0

    def serve(
        self, random: np.random.Generator, user: np.ndarray, mood: np.ndarray, candidates: np.ndarray
    ) -> Slates:
        """Ranks by the chance of a purchase, hidden intent included, with some error."""
        users, items = self.users, self.items
        match = np.zeros(candidates.shape, np.float32)
        for user_taste, item_taste in zip(users.taste, items.taste, strict=True):
            match += user_taste[user, None] * item_taste[candidates]
        intent, error = random.standard_normal((2, *candidates.shape), np.float32)
        appeal = items.buying[candidates] + 0.6 * match + self.feed.intent * intent
        order = np.argsort(_RANKER_NOISE * error - appeal, axis=1)[:, : self.feed.slots]
        order += np.arange(len(user))[:, None] * candidates.shape[1]
        item = candidates.take(order)
        keenness = users.buying[user] + self.feed.mood * mood
        response = users.response[user, None] * items.response[item] * (0.3 + sigmoid(2 * match.take(order)))
        return Slates(item, appeal.take(order) + keenness[:, None], response)

    def draw_candidates(self, random: np.random.Generator, on_sale: np.ndarray) -> np.ndarray:
        """Distinct items for each row: one from each shelf, where item `i` is on shelf `i % shelves`."""
        shelves = min(int(self.feed.slots * _CANDIDATES_PER_SLOT), self.feed.old_items)
        shelf = np.arange(shelves, dtype=np.int32)
        stock = (on_sale.astype(np.int32)[:, None] - shelf + shelves - 1) // shelves
        draw = random.random(stock.shape, np.float32) ** np.float32(1 + self.feed.long_tail)
        return shelf + shelves * np.minimum((draw * stock.astype("f4")).astype(np.int32), stock - 1)

    def chances(self, slates: Slates) -> tuple[np.ndarray, np.ndarray]:
        """The chance that the session itself leads to a purchase, if the item is unseen and if it is seen."""
        log_odds = slates.log_odds + np.float32(self.intercept)
        effect = slates.response * np.float32(self.effect_scale)
        unseen = sigmoid(log_odds)
        if self.feed.effect_kind == "log-odds":
            return unseen, sigmoid(log_odds + effect)
        return unseen, np.clip(unseen + (1 - unseen) * effect, unseen / 2, 1)


def build_market(feed: Feed) -> Market:
    """Scales the chances on a pilot sample, so that they average `base_rate` and differ by `effect`."""
    market = Market(feed, draw_users(feed), draw_items(feed))
    random = feed.random("pilot")
    count = _PILOT_PAIRS // feed.slots
    candidates = market.draw_candidates(random, np.full(count, feed.old_items))
    user, mood = random.integers(feed.users, size=count), random.standard_normal(count, np.float32)
    pilot = market.serve(random, user, mood, candidates)
    for _ in range(8):
        rate = max(float(market.chances(pilot)[0].mean()), 1e-9)
        market = replace(market, intercept=market.intercept + float(np.log(feed.base_rate / rate)))
    market = replace(market, effect_scale=feed.effect)
    for _ in range(6):
        unseen, seen = market.chances(pilot)
        if (effect := float((seen - unseen).mean())) > 0:
            market = replace(market, effect_scale=market.effect_scale * (feed.effect / effect) ** 0.9)
    return market
