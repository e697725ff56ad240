"""Judging the totals of each step."""

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.tables.logs import given_tables
from causcf_core.tables.source import empty_table
from causcf_core.tables.times import DAY, to_datetime, to_microseconds
from pipelines.context import Context
from pipelines.tally import Tally

_MOST_REJECTED_PERCENT = 1


def spell_time(microseconds: int) -> str:
    try:
        return f"{to_datetime(microseconds):%Y-%m-%dT%H:%M:%SZ}"
    except OverflowError:
        return f"{microseconds} microseconds from 1970"


def _span(tally: Tally, key: str) -> str:
    return f"from {spell_time(tally.least[key])} to {spell_time(tally.most[key])}"


def check_tables(tally: Tally, context: Context) -> None:
    for table in given_tables(context.logs):
        rows, reasons = tally.sums["rows", table], tally.under("rejected", table)
        rejected = sum(reasons.values())
        if not rows:
            raise empty_table(getattr(context.logs, table), table)
        if rejected * 100 > rows * _MOST_REJECTED_PERCENT:
            commonest = sorted(reasons, key=reasons.__getitem__, reverse=True)[:3]
            lines = [
                f"  {reasons[reason]:,} like {tally.least['example', table, reason][-1]}"
                for reason in commonest
            ]
            raise InputError(
                f"{rejected:,} of the {rows:,} rows of {table} cannot be used, which is over "
                f"{_MOST_REJECTED_PERCENT}%:\n"
                + "\n".join(lines)
                + "\nCorrect or remove them. They are listed in "
                f"{files.join(context.workspace.output, 'rejected')}."
            )


def check_sessions(tally: Tally, context: Context) -> None:
    check_tables(tally, context)
    logs, sessions = context.logs, tally.sums["usable", "sessions"]
    if not sessions and (unmatched := tally.sums["left_out", "no_leave_row"]):
        raise InputError(
            f"{logs.leaves}: none of the {unmatched:,} sessions with a complete window has a row here. "
            f"Check that session_id is written as in {logs.exposures}."
        )
    if not sessions:
        raise InputError(
            f"{logs.exposures}: every session's window ends after purchases_until "
            f"({spell_time(to_microseconds(logs.purchases_until))}); the first session is at "
            f"{spell_time(tally.least['logged'])}. Correct purchases_until, or shorten the window."
        )


def check_pairs(tally: Tally, by_level: list[int], test_from: int, context: Context) -> None:
    """`by_level` counts the pairs on the training days."""
    check_tables(tally, context)
    logs, control, treated = context.logs, by_level[0], sum(by_level[1:])
    if not control + treated:
        raise InputError(
            f"No session is left to train on before test_from ({spell_time(test_from)}). Usable sessions run "
            f"{_span(tally, 'usable time')}. Set a later logs.test_from, or add earlier logs."
        )
    if not (control and treated):
        arm, state = ("control", "seen") if treated else ("treated", "unseen")
        raise InputError(
            f"There are no {arm} pairs on the training days: all {control + treated:,} slots were {state}. "
            + _fix_for_one_arm(tally, bool(treated), context)
        )
    for name, pairs in zip(logs.levels, by_level, strict=True):
        if not pairs:
            fix = "Remove it from logs.treatments." if logs.treatments else "Lower logs.count_exposures."
            raise InputError(
                f"No pair on the training days has the level {name!r}, so its effect cannot be learned. {fix}"
            )
    # With `controls`, a purchase gets a pair of its own even if its item id is written another way.
    if not tally.sums["seen" if logs.controls else "with_leave_row", "purchased"]:
        found = f"No row has a positive quantity{' and amount' * (logs.outcome == 'amount')}."
        if "purchase time" in tally.least:
            found = (
                f"Purchases have (user_id, item_id) like {tally.least['purchase ids']} and run "
                f"{_span(tally, 'purchase time')}; pairs are like {tally.least['pair ids']} and run "
                f"{_span(tally, 'usable time')}. Check that ids and times are written alike, and the window."
            )
        pair = "pair that was seen" if logs.controls else "pair"
        raise InputError(f"{logs.purchases}: no purchase matches any {pair}. {found}")


def _fix_for_one_arm(tally: Tally, all_treated: bool, context: Context) -> str:
    logs = context.logs
    if logs.treatments and not all_treated:
        return f"Every `treatment` in {logs.exposures} is the control, {logs.treatments[0]!r}."
    if logs.controls:
        return (
            "Controls are drawn from the items that a session did not see, so add the others to logs.items."
        )
    if logs.treatments:
        return (
            f"The first of logs.treatments, {logs.treatments[0]!r}, is the control. If {logs.exposures} "
            "lists only what was treated, set logs.controls = 5."
        )
    fix = f"Check the `exposed` column of {logs.exposures}."
    if logs.leaves:
        fix = f"Check leave_position in {logs.leaves} against the positions"
        span = f", which run from {tally.least['position']} to {tally.most['position']}"
        fix += span * context.has_positions + "."
    return (
        f"{fix} The logs must hold every slot served, seen or not. If they cannot, use logs.controls instead."
    )


def warn_of_doubts(tally: Tally, context: Context) -> None:
    logs = context.logs
    if logs.users and not tally.sums["usable", "with user row"]:
        tally.warnings.add(f"No session's user, such as {tally.least['pair ids'][0]!r}, is in {logs.users}.")
    if tally.most["purchase time"] < tally.most["usable time"] - DAY:
        tally.warnings.add(
            f"The last purchase is at {spell_time(tally.most['purchase time'])}, but sessions up to "
            f"{spell_time(tally.most['usable time'])} are used. Is purchases_until too late?"
        )
    if context.has_amounts and (repeats := tally.sums["repeated", "purchases"]):
        tally.warnings.add(
            f"{repeats:,} rows of {logs.purchases} repeat the user, item, time and {logs.outcome} of "
            "another, and count once. If they are separate purchases, add them up in the file."
        )
    if mixed := tally.sums["pairs", "several treatments"]:
        tally.warnings.add(
            f"{mixed:,} pairs have several treatments in one session. Each gets the last in logs.treatments."
        )
    if logs.leaves and logs.count_exposures:
        tally.warnings.add(
            "count_exposures merges a day's sessions, which loses their positions. Effects then include what "
            "the ranker knows and the features do not. Compare with a job that omits it."
        )
