"""What every task of one run knows."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.log_settings import Logs
from causcf_core.tables.pieces import describe_rejected, rejected_rows, shown
from causcf_core.tables.times import DAY, MICROSECOND
from causcf_core.tables.versions import ALWAYS, sort_versions
from pipelines.plan import Sizes
from pipelines.spill import Buckets
from pipelines.tally import Tally
from pipelines.workspace import Workspace


@dataclass(frozen=True)
class Context:
    logs: Logs
    sizes: Sizes
    workspace: Workspace
    buckets: Buckets
    fingerprint: str
    level: str | None  # the column that `item_level` names
    features: dict[str, pa.Schema]  # as read, for "users" and "items"
    untyped: frozenset[str]

    @property
    def window(self) -> int:
        """From a session's time. A merged day's runs from midnight, so that all its views get theirs."""
        return self.logs.window // MICROSECOND + (DAY if self.logs.count_exposures else 0)

    @property
    def has_positions(self) -> bool:
        """Whether the records keep them. If not, `position` is how far a pair's level is below the top."""
        return bool(self.logs.leaves) and not self.logs.count_exposures

    @property
    def top_level(self) -> int:
        return len(self.logs.levels) - 1

    @property
    def has_amounts(self) -> bool:
        return self.logs.outcome != "purchase"

    def no_versions(self, table: str) -> pa.Table:
        """The users or items table with no rows."""
        own = [(f"{table[:-1]}_id", pa.string()), ("valid_from", pa.int64())]
        return pa.schema([*own, *self.features.get(table, [])]).empty_table()

    def reject(self, table: str, task: str, rows: pa.Table, tally: Tally) -> None:
        """Counts and keeps rows that cannot be used, given as `rejected_rows`."""
        for group in pc.value_counts(rows["reason"]).to_pylist():
            tally.sums["rejected", table, group["values"]] += group["counts"]
            first = rows.slice(pc.index(rows["reason"], group["values"]).as_py(), 1).to_pylist()[0]
            tally.note(
                ("example", table, group["values"]), (task, first["row"] or 0, describe_rejected(first))
            )
        self.workspace.write_rejected(f"{table}-{task}", rows)

    def reject_joined(self, table: str, task: str, reason: str, rows: pa.Table, tally: Tally) -> None:
        """The same for rows that only fail beside others. Their first column is the value at fault."""
        cells = {name: rows[name] for name in rows.column_names}
        self.reject(
            table, task, rejected_rows(reason, getattr(self.logs, table), None, shown(rows[0]), cells), tally
        )

    def sort_versions(self, table: str, task: str, rows: pa.Table, tally: Tally) -> pa.Table:
        """The users or items in `rows`, sorted, less the rows that contradict each other."""
        key = rows.column_names[0]
        usable, conflicting = sort_versions(rows, key)
        if len(conflicting):
            reason = f"rows differ but have the same {key} and valid_from"
            place = conflicting.column_names.index("valid_from")
            times = conflicting["valid_from"]
            times = pc.if_else(pc.equal(times, ALWAYS), None, times).cast(pa.timestamp("us"))
            self.reject_joined(table, task, reason, conflicting.set_column(place, "valid_from", times), tally)
        return usable
