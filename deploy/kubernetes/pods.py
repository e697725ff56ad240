"""The pod of one role. It meets the `restricted` Pod Security level."""

import math
from datetime import timedelta

from causcf_core.cluster_settings import Pod
from causcf_core.settings import Job
from deploy.kubernetes import job_file
from deploy.kubernetes.names import Object, name_of

PORT = 2222
_PROBE_SECONDS = 10
_IMPORT_TIME = timedelta(minutes=5)  # a generous bound for TensorFlow on a cold, busy node


def python(module: str, *arguments: str) -> list[str]:
    return ["python", "-P", "-m", module, *arguments]


def pod(job: Job, size: Pod, container: Object, variables: dict[str, str], mounts: list[Object]) -> Object:
    """`container` has the name, the command and whatever else is particular to the role."""
    cluster = job.cluster
    # Left alone, the libraries would start a thread for every core of the node.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"], str(math.ceil(size.cpu)))
    environment = threads | cluster.env | variables
    volumes: list[Object] = [{"name": "job", "configMap": {"name": name_of(job)}}]
    if mounts:
        volumes.append({"name": "data", "persistentVolumeClaim": {"claimName": cluster.claim}})
    common = {
        "image": cluster.image,
        "command": [_literal(word) for word in container["command"]],
        "env": [{"name": name, "value": _literal(value)} for name, value in environment.items()],
        "resources": {
            "requests": {"cpu": f"{round(size.cpu, 3):g}", "memory": size.memory},
            "limits": {"memory": size.memory},
        },
        "volumeMounts": [{"name": "job", "mountPath": job_file.FOLDER, "readOnly": True}, *mounts],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",  # `status` quotes it
    }
    optional = {
        "serviceAccountName": cluster.service_account,
        "imagePullSecrets": cluster.image_pull_secret and [{"name": cluster.image_pull_secret}],
        "nodeSelector": size.node_selector,
        "tolerations": [{"key": key, "operator": "Exists"} for key in size.tolerate],
    }
    return {
        "restartPolicy": "Never",  # the Job replaces the pod, as only it can go by the exit code
        "subdomain": name_of(job),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "shareProcessNamespace": True,  # as process 1, a task would ignore SIGTERM
        "terminationGracePeriodSeconds": 10,
        # No fsGroup: it would change the group of every file on a volume that others use too.
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": cluster.user,
            "runAsGroup": cluster.group,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        **{key: value for key, value in optional.items() if value},
        "containers": [container | common],
        "volumes": volumes,
    }


def listening(job: Job, role: str) -> Object:
    """The port of a TensorFlow task, and the probes that end it if it freezes."""

    def probe(patience: timedelta) -> Object:
        return {
            "exec": {"command": python("causcf_core.liveness", str(PORT))},
            "periodSeconds": _PROBE_SECONDS,
            "timeoutSeconds": _PROBE_SECONDS,
            "failureThreshold": max(3, math.ceil(patience.total_seconds() / _PROBE_SECONDS)),
        }

    waiting = job_file.start_timeout(job) if role == "chief" else timedelta(0)  # for all the others
    return {
        "ports": [{"name": "tensorflow", "containerPort": PORT}],
        "startupProbe": probe(_IMPORT_TIME + waiting),
        "livenessProbe": probe(job.cluster.silence_timeout),
    }


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in commands and variables, and reads `$$` as `$`."""
    return text.replace("$", "$$")
