"""`causcf import-xing`: published data as logs and a job file."""

import os

from causcf.examples import claim_folder


def import_xing(
    source: str | os.PathLike[str], folder: str | os.PathLike[str], min_users: int = 10, min_days: int = 10
) -> str:
    """Turns the RecSys Challenge 2017 files in `source` into logs, and returns their job file's path.

    The defaults are the CausCF paper's filters: items with ten users, and users with ten days.
    """
    from causcf.datasets import xing

    imported = xing.read_logs(os.fspath(source), min_users, min_days)
    with claim_folder(os.fspath(folder)):
        return xing.write_logs(os.fspath(folder), imported)
