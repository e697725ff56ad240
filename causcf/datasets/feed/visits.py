"""Sessions as they unfold: what is seen, what is bought, and the true chances behind both.

Each served pair can give rise to two purchases, at times drawn evenly: one in the day after the session,
whose chance depends on whether the item was seen, and one in the day before, whose chance does not. A pair's
outcome also catches purchases that arise from the user's other sessions, and background purchases.

`p_control` and `p_treated` count all of these. They condition on the traits of the user and the item, on the
intent and mood of each of the user's sessions, and on whether each *other* impression of the item was seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from causcf.datasets.feed.pairs import PairIndex, Purchases
from causcf.datasets.feed.ranker import Market, build_market
from causcf.datasets.feed.settings import DAY, START, Feed

_CHUNK_PAIRS = 500_000
_DEPTH_FROM_MOOD = 0.6  # correlations with the logarithm of depth
_DEPTH_FROM_USER = 0.25


@dataclass(frozen=True)
class Visits:
    """Every session of some users, sorted by user and time. Positions run from 1 to `slots`."""

    # One value a session.
    session: np.ndarray
    user: np.ndarray
    time: np.ndarray  # microseconds since 1970
    leave_position: np.ndarray  # the true one
    logged_leave_position: np.ndarray
    has_leave_row: np.ndarray

    # [sessions, slots]
    item: np.ndarray
    p_control: np.ndarray
    p_treated: np.ndarray
    outcome: np.ndarray
    bought_before: np.ndarray
    y_control: np.ndarray  # in the outcome's units: for purchases, the same as the chances and `outcome`
    y_treated: np.ndarray
    value: np.ndarray

    purchases: Purchases

    @property
    def seen(self) -> np.ndarray:
        return _seen(self.leave_position, self.item.shape[1])


def draw_visits(feed: Feed) -> Iterator[Visits]:
    """The whole feed in memory, a chunk of users at a time. `simulate` writes exactly these draws."""
    market = build_market(feed)
    user, time, run = _draw_schedule(feed)
    logged = (time >= START) & (time < START + feed.days * DAY)
    session = np.cumsum(logged) - 1
    starts = np.unique(np.searchsorted(user, user[logged][:: max(1, _CHUNK_PAIRS // feed.slots)]))
    for part, rows in enumerate(np.split(np.arange(len(user)), starts[1:])):
        visits = _draw_chunk(
            feed.random("visits", part), market, session[rows], user[rows], time[rows], run[rows]
        )
        kept = {name: values[logged[rows]] for name, values in vars(visits).items() if name != "purchases"}
        yield mislog(replace(visits, **kept), feed)


def mislog(visits: Visits, feed: Feed) -> Visits:
    """The same sessions, with leave rows as late and as often lost as `feed` says."""
    random, count = feed.random("logging", visits.session[0]), len(visits.session)
    late = feed.leave_error + random.integers(feed.prefetch + 1, size=count)
    buys = (visits.outcome & visits.seen).any(axis=1)
    return replace(
        visits,
        logged_leave_position=np.clip(visits.leave_position + late, 0, feed.slots),
        has_leave_row=random.random(count) < (1 - feed.lost_leaves) * (1 - feed.lost_buyer_leaves * buys),
    )


def _draw_schedule(feed: Feed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each session's user, time and run of similar sessions, sorted by user and time.

    Life goes on before and after the logs. Otherwise the first and last day would sell less.
    """
    random = feed.random("schedule")
    run = np.arange(feed.sessions) // feed.daily_sessions
    day = random.integers(feed.days, size=run[-1] + 1)
    unlogged = np.repeat([-1, feed.days, feed.days + 1], len(day) // feed.days)
    run = np.append(run, len(day) + np.arange(len(unlogged) * feed.daily_sessions) // feed.daily_sessions)
    day = np.append(day, unlogged)
    activity = np.cumsum(random.lognormal(0, 0.6, feed.users))
    old_users = feed.users - int(feed.users * feed.new_share)
    reach = np.where(day >= feed.days - 1, activity[-1], activity[old_users - 1])
    user = np.searchsorted(activity, random.random(len(day)) * reach)[run]
    time = START + day[run] * DAY + random.integers(86_400, size=len(run)) * 1_000_000
    order = np.lexsort((time, user))
    return user[order], time[order], run[order]


def _draw_chunk(
    random: np.random.Generator,
    market: Market,
    session: np.ndarray,
    user: np.ndarray,
    time: np.ndarray,
    run: np.ndarray,
) -> Visits:
    feed = market.feed
    _, first, run = np.unique(run, return_index=True, return_inverse=True)
    on_sale = np.where(time[first] >= feed.test_from, feed.items, feed.old_items)
    mood = random.standard_normal(len(user), np.float32)
    slates = market.serve(random, user, mood, market.draw_candidates(random, on_sale)[run])
    if_unseen, if_seen = market.chances(slates)

    luck, earlier_luck = random.random((2, *if_seen.shape), np.float32)
    leave = _draw_leave_position(random, feed, mood, market.users.visible[user, 0], finds=luck < if_seen)
    seen = _seen(leave, feed.slots)
    chance = np.where(seen, if_seen, if_unseen)
    purchases = _draw_purchases(
        random, feed, user, time, slates.item, luck < chance, earlier_luck < if_unseen
    )

    pairs = PairIndex(user, time, slates.item, feed.items)
    no_other = pairs.chance_of_no_other_purchase(chance, if_unseen) * np.float32(
        np.exp(-feed.background / feed.items)
    )
    outcome, bought_before = pairs.bought_after_and_before(purchases)
    y_control, y_treated = p_control, p_treated = 1 - (1 - if_unseen) * no_other, 1 - (1 - if_seen) * no_other
    value = outcome
    if feed.outcome != "purchase":
        extra, price = market.users.extra_units, market.items.price
        quantity = 1 + feed.random("amounts", user[0]).poisson(extra[purchases.user])
        purchases = replace(purchases, quantity=quantity, amount=quantity * price[purchases.item])
        value = pairs.total_after(purchases, getattr(purchases, feed.outcome))
        each = (1 + extra[user, None]) * (price[slates.item] if feed.outcome == "amount" else 1)
        others = pairs.expected_other_purchases(chance, if_unseen) + feed.background / feed.items
        y_control, y_treated = (((own + others) * each).astype("f4") for own in (if_unseen, if_seen))

    return Visits(
        session=session,
        user=user,
        time=time,
        leave_position=leave,
        logged_leave_position=leave,
        has_leave_row=np.ones(len(user), bool),
        item=slates.item,
        p_control=p_control,
        p_treated=p_treated,
        outcome=outcome,
        bought_before=bought_before,
        y_control=y_control,
        y_treated=y_treated,
        value=value,
        purchases=purchases,
    )


def _seen(leave_position: np.ndarray, slots: int) -> np.ndarray:
    return np.arange(slots) < leave_position[:, None]


def _draw_leave_position(
    random: np.random.Generator, feed: Feed, mood: np.ndarray, habit: np.ndarray, finds: np.ndarray
) -> np.ndarray:
    """Where patience runs out, or sooner if a find ends the session."""
    whim = (1 - _DEPTH_FROM_MOOD**2 - _DEPTH_FROM_USER**2) ** 0.5 * random.standard_normal(len(mood))
    patience = feed.depth * np.exp(
        feed.depth_spread * (_DEPTH_FROM_MOOD * mood + _DEPTH_FROM_USER * habit + whim)
    )
    leave = np.clip(patience.round(), 1, feed.slots).astype(np.int64)
    row, slot = np.nonzero(finds)
    ends = random.random(len(row)) < feed.found_exit
    # A geometric draw counts from 1, as positions do.
    exit_position = slot + random.geometric(1 / (1 + feed.found_delay), len(row))
    np.minimum.at(leave, row[ends], exit_position[ends])
    return leave


def _draw_purchases(
    random: np.random.Generator,
    feed: Feed,
    user: np.ndarray,
    time: np.ndarray,
    item: np.ndarray,
    buys_after: np.ndarray,
    buys_before: np.ndarray,
) -> Purchases:
    parts = []
    for buys, opens in (buys_after, time), (buys_before, time - DAY):
        row, slot = np.nonzero(buys)
        parts.append((user[row], item[row, slot], opens[row] + random.integers(DAY, size=len(row))))
    users, days = np.unique(user), feed.days + 2
    buyer = np.repeat(users, random.poisson(feed.background * days, len(users)))
    when = START - DAY + random.integers(days * DAY, size=len(buyer))
    parts.append((buyer, random.integers(feed.items, size=len(buyer)), when))
    return Purchases(*(np.concatenate(column) for column in zip(*parts, strict=True)))
