"""The pages' TOML is valid, and docs/settings.md has every key with its default."""

import re
import tomllib
from typing import get_args

import pytest
from pydantic import TypeAdapter

from causcf.split_treatment.study import Study
from causcf_core.cluster_settings import Pods
from causcf_core.sections import Section
from causcf_core.settings import Job
from tests.docs.pages import ROOT, blocks, every_page

LEAST = {
    Job: {"logs": {"exposures": "e", "purchases": "p", "purchases_until": "2030-01-01T00:00:00Z"}},
    Study: {"logs": "l", "id": "i", "proxy": "p", "outcome": "o", "covariates": ["x"]},
}


def merged(base, more):
    if not (isinstance(base, dict) and isinstance(more, dict)):
        return more
    return base | {key: merged(base.get(key), value) for key, value in more.items()}


@every_page
def test_toml_is_part_of_a_job_or_study_file(page):
    for block in blocks(page, "toml"):
        values = tomllib.loads(block.text)
        kind = Job if values.keys() <= Job.model_fields.keys() else Study
        assert kind.model_validate(merged(LEAST[kind], values)).model_fields_set >= values.keys()


def keys_of(section, path=""):
    """The section's name, the key and its field, for every key that is not itself a section."""
    for key, field in section.model_fields.items():
        kinds = field.annotation, *get_args(field.annotation)
        if inner := next(
            (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None
        ):
            yield from keys_of(inner, f"{path}.{'ROLE' if section is Pods else key}".lstrip("."))
        else:
            yield path, key, field


def listed_under(title):
    """The Default cell of each section's keys, in one part of the page."""
    part = (ROOT / "docs/settings.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    listed, section = {}, ""
    for line in part.splitlines():
        if heading := re.fullmatch(r"### `\[(.+)\]`", line):
            section = heading[1]
        elif row := re.fullmatch(r"\| (`.+?`) \| (.+?) \| .+ \|", line):
            listed |= {(section, key): row[2] for key in re.findall(r"`(\w+)`", row[1])}
    return listed


@pytest.mark.parametrize(("kind", "title"), [(Job, "The job file"), (Study, "The study file")])
def test_the_index_has_every_key_and_its_default(kind, title):
    listed, keys = listed_under(title), list(keys_of(kind))
    assert listed.keys() == {(section, key) for section, key, _ in keys}
    for section, key, field in keys:
        cell, default = listed[section, key], field.get_default(call_default_factory=True)
        assert (cell == "required") == field.is_required(), key
        if cell.startswith("`"):
            written = tomllib.loads(f"value = {cell.strip('`')}")["value"]
            read = TypeAdapter(field.rebuild_annotation()).validate_python
            assert read(written) == read(default), key
        elif cell == "by role":
            assert f'`"{default}"`' in (ROOT / "docs/settings.md").read_text(), key
        else:
            assert field.is_required() or default in (None, {}), key
