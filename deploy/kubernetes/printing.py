"""Manifests as YAML in which every string stays a string."""

import re

import yaml

from deploy.kubernetes.names import Object


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # PyYAML leaves "1e3" and "y" bare, which kubectl reads as a number and a boolean.
    if re.fullmatch(r"[A-Za-z/][-\w./]+", text, re.ASCII):
        style = None
    elif text.replace("\n", "").isprintable():
        style = "|" if "\n" in text else "'"
    else:
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def as_yaml(objects: list[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
