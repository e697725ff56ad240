"""Which sessions are held out for testing."""

from dataclasses import dataclass

from causcf_core.tables.times import DAY, to_microseconds
from pipelines.catalog import Catalog
from pipelines.checks import check_sessions, spell_time
from pipelines.context import Context
from pipelines.tally import Tally

_FEWEST_SESSIONS_TO_SPLIT_A_DAY = 100


@dataclass(frozen=True)
class Days:
    test_from: int
    tally: Tally  # of everything up to this step


def choose_test_days(assembled: Tally, context: Context, catalog: Catalog) -> Days:
    tally = catalog.tally + assembled
    check_sessions(tally, context)
    first, last = tally.least["usable time"], tally.most["usable time"]
    last_day = last // DAY * DAY
    if context.logs.test_from:
        test_from = to_microseconds(context.logs.test_from)
    elif first < last_day:
        test_from = last_day
    # Holding out the only day would leave nothing to train on.
    elif tally.sums["usable", "sessions"] >= _FEWEST_SESSIONS_TO_SPLIT_A_DAY and first < last:
        test_from = last - (last - first) // 5
        tally.warnings.add(
            f"The logs have one usable day, so sessions from {spell_time(test_from)} are held out."
        )
    else:
        test_from = last_day + DAY
    if test_from > last:
        tally.warnings.add(f"No usable session is at or after {spell_time(test_from)}, so none is held out.")
    return Days(test_from, tally)
