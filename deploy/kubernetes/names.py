"""What a job's objects are called, and the labels by which they are found."""

import hashlib
import os
import re
from typing import Any

from causcf_core.settings import Job

Object = dict[str, Any]

INSTANCE = "app.kubernetes.io/instance"
ROLE = "app.kubernetes.io/component"
RUN = "causcf/run"
INDEX = "batch.kubernetes.io/job-completion-index"
FOLLOWERS = ("ps", "worker")  # any other role leads: its end is the submission's end


def name_of(job: Job) -> str:
    """One name for each output, so that the API server itself refuses a second writer."""
    output = job.output.rstrip("/")
    folder = os.path.basename(os.path.dirname(output))
    hint = "-".join(re.findall("[a-z0-9]+", folder.lower()))[:16].rstrip("-")
    return "-".join(filter(None, ["causcf", hint, hashlib.sha256(os.fsencode(output)).hexdigest()[:10]]))


def label(item: Object, key: str) -> str:
    return item["metadata"].get("labels", {}).get(key, "")
