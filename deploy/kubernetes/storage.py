"""Puts a job's files at the same absolute paths in every pod as on the machine that submits it."""

import itertools
import re
from pathlib import PurePosixPath as Path

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.settings import Job
from deploy.kubernetes.job_file import FOLDER
from deploy.kubernetes.names import Object

# A volume on or above one of these would hide part of the image.
_NEEDED = (FOLDER, "/bin", "/dev", "/lib", "/proc", "/sys", "/usr/lib", "/usr/local/bin", "/usr/local/lib")


def mounts(job: Job, stage: str) -> list[Object]:
    """Where the pods mount the claim. Nowhere, if all that they use is in buckets."""
    if not (files.is_local(job.output) or job.output.startswith("gs://")):
        raise InputError(f"output = {job.output!r}: pods can share a path on a volume claim, or a gs:// URI.")
    for table in _tables(job):
        if table.startswith("file://"):
            raise InputError(f"{table}: write a plain path, so that it is mounted in the pods.")
    output = [Path(job.output)] if files.is_local(job.output) else []
    tables = [Path(path) for path in _tables(job) if files.is_local(path)]
    if not output and (stage == "train" or not tables):
        return []

    if job.cluster.mount:
        root = Path(job.cluster.mount)
        for path in output + tables:
            if not path.is_relative_to(root):
                raise InputError(f"{path} is outside cluster.mount, {root}, so no pod would see it.")
        return [_mount(root)]
    # The whole path is kept within the claim. Otherwise two jobs that both say "out" would share it.
    folders = {*output, *map(_folder_of, tables)}
    outermost = {folder for folder in folders if folders.isdisjoint(folder.parents)}
    return [_mount(folder) | {"subPath": str(folder).lstrip("/")} for folder in sorted(outermost)]


def _tables(job: Job) -> list[str]:
    logs = job.logs
    return [path for path in (logs.exposures, logs.leaves, logs.purchases, logs.users, logs.items) if path]


def _folder_of(table: Path) -> Path:
    """The folder that holds a file, a folder, or all that a glob matches."""
    return Path(*itertools.takewhile(lambda part: not re.search(r"[*?\[]", part), table.parent.parts))


def _mount(folder: Path) -> Object:
    if folder.is_relative_to(FOLDER) or any(Path(needed).is_relative_to(folder) for needed in _NEEDED):
        raise InputError(
            f"A volume at {folder} would hide the image's own files. "
            "Keep the logs and the output in a folder of their own, such as /data."
        )
    return {"name": "data", "mountPath": str(folder)}


def check_claim(claim: Object | None, name: str, shared: bool) -> None:
    """Kubernetes would accept the pods and leave them pending for ever."""
    if not claim or claim["metadata"].get("deletionTimestamp") or claim["status"].get("phase") == "Lost":
        raise InputError(
            f"The namespace has no usable volume claim named {name!r}. Create one with the access mode "
            "ReadWriteMany, name another in cluster.claim, check cluster.namespace, or use gs:// paths."
        )
    if claim["spec"].get("volumeMode") == "Block":
        raise InputError(f"The volume claim {name!r} is a raw block device. Name another in cluster.claim.")
    modes = claim["status"].get("accessModes") or claim["spec"]["accessModes"]
    if ("ReadWriteMany" not in modes) if shared else (modes == ["ReadOnlyMany"]):
        raise InputError(
            f"The volume claim {name!r} is {', '.join(modes)}, but every pod must write to it. "
            "Name one that is ReadWriteMany in cluster.claim, or use gs:// paths."
        )
