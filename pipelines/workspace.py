"""The folders of one `prepare`, and how its results replace those of the last."""

import contextlib
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.records.manifest import Manifest, manifest_path, write_manifest
from pipelines.scratch import RUN_PREFIX, Scratch


@dataclass(frozen=True)
class Workspace(Scratch):
    records: str

    @classmethod
    def under(cls, output: str, records: str) -> Self:
        return cls(files.join(output, ".spill"), records)

    def write_rejected(self, name: str, rows: pa.Table) -> None:
        # Parquet, because a spreadsheet would run a cell of a CSV file that begins with "=".
        with files.open_atomic(self.scratch("rejected", f"{name}.parquet")) as stream:
            pq.write_table(rows, stream)

    def publish_rejected(self) -> None:
        folder = files.join(self.output, "rejected")
        files.remove(folder)
        for name in files.list_names(self.scratch("rejected")):
            if name.endswith(".parquet"):
                files.move(self.scratch("rejected", name), files.join(folder, name))

    def publish(self, manifest: Manifest) -> None:
        self.check_running()
        self.publish_rejected()
        write_manifest(self.records, manifest)
        for name in files.list_names(self.records):
            if name.startswith(RUN_PREFIX) and name != self.run:
                files.remove(files.join(self.records, name))

    def clean_up(self) -> None:
        """Also removes this run's records, unless the manifest names them."""
        super().clean_up()
        with contextlib.suppress(OSError):
            manifest = manifest_path(self.records)
            if not (files.exists(manifest) and self.run.encode() in files.read_bytes(manifest)):
                files.remove(files.join(self.records, self.run))
