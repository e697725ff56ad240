"""Job files for the Kubernetes tests, and what a pod would make of its manifest."""

import re

import yaml

import causcf.cluster

LOGS = """
[logs]
exposures = "exposures.parquet"
leaves = "leaves.parquet"
purchases = "purchases.parquet"
purchases_until = 2026-03-11T00:00:00Z
"""
ODD_FOLDER = "推薦 $(HOME) $$ 'a' \"b\" #c: {d}\n---\nkind: Secret \u2028\x85\x7f 😀" + "é" * 60
ODD_VALUES = {
    "A": "$(TF_CONFIG) $$ $",
    "y": "1e3",
    "N": "0o7",
    "B": "on",
    "C": "a\n  b \n",
    "D": "",
    "E": "y",
}


def write_job(folder, cluster="", output="out", logs=LOGS):
    folder.mkdir(exist_ok=True)
    job = folder / "job.toml"
    job.write_text(
        f'output = "{output}"\n{logs}\n[cluster]\nimage = "registry.example/causcf:1"\n{cluster}\n'
    )
    return job


def rendered(job, **options):
    """The manifests by kind, and the Jobs by role."""
    objects = yaml.safe_load_all(causcf.cluster.submit(job, dry_run=True, **options))
    return {o["metadata"]["labels"].get("app.kubernetes.io/component", o["kind"]): o for o in objects}


def container_of(job):
    (container,) = job["spec"]["template"]["spec"]["containers"]
    return container


def expand(text, variables):
    """Kubernetes' rule for commands and variables."""
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text
    )


def environment_of(container):
    variables = {}
    for entry in container["env"]:
        variables[entry["name"]] = expand(entry.get("value", ""), variables)
    return variables
