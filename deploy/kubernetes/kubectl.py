"""The user's own `kubectl`, in the job's context and namespace."""

import contextlib
import json
import re
import subprocess

from causcf_core.cluster_settings import Cluster
from causcf_core.errors import InputError, RunError
from deploy.kubernetes.names import Object

_SECONDS = 120
_BAD_SETTINGS = re.compile(
    r' is invalid|namespaces ".*" not found|context was not found|context ".*" does not'
)


class Kubectl:
    def __init__(self, cluster: Cluster) -> None:
        chosen = {"context": cluster.context, "namespace": cluster.namespace}
        self._command = ["kubectl", *(f"--{flag}={value}" for flag, value in chosen.items() if value)]

    def run(self, *arguments: str, given: str = "", stream: bool = False) -> str:
        """What it prints. With `stream` that goes to stdout instead, for as long as it takes."""
        try:
            done = subprocess.run(
                [*self._command, *arguments],
                input=given,
                stdout=None if stream else subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                timeout=None if stream else _SECONDS,
            )
        except FileNotFoundError:
            raise RunError("kubectl is not on the PATH. Only `submit --dry-run` works without it.") from None
        except subprocess.TimeoutExpired:
            raise RunError(f"`kubectl {arguments[0]}` got no answer within {_SECONDS} seconds.") from None
        if done.returncode:
            # Its own log lines, such as "E0102 17:30:00", only repeat the message.
            lines = [line for line in done.stderr.splitlines() if not re.match(r"[EIW]\d{4} ", line)]
            message = f"`kubectl {arguments[0]}` failed: " + "\n".join(lines)[:2000]
            raise (InputError if _BAD_SETTINGS.search(message) else RunError)(message)
        return done.stdout or ""

    def get(self, kinds: str, selector: str, by: str = "selector") -> list[Object]:
        return self._object("items", "get", kinds, f"--{by}={selector}")["items"]

    def create(self, item: Object) -> Object:
        """One at a time, as kubectl would carry on past one that fails."""
        return self._object("metadata", "create", "--filename=-", given=json.dumps(item))

    def _object(self, key: str, *arguments: str, given: str = "") -> Object:
        """The JSON object that it prints, which must have `key`."""
        printed = self.run(*arguments, "--output=json", given=given)
        with contextlib.suppress(ValueError):
            if isinstance(found := json.loads(printed), dict) and key in found:
                return found
        raise RunError(
            f"`kubectl {arguments[0]}` printed {printed[:200]!r}, not the JSON that was asked for. "
            "Check that no wrapper or plug-in writes to its output."
        )
