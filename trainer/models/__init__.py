"""The models by name. A model is one file and one line here. Importing this does not import TensorFlow."""

import pkgutil
from typing import TYPE_CHECKING

from causcf_core.errors import InputError, suggest

if TYPE_CHECKING:
    from trainer.models.base import EffectModel

MODELS = {
    "causcf": "trainer.models.causcf.model:CausCF",
    "causcf-paper": "trainer.models.paper:PaperCausCF",
}


def check_name(name: str) -> None:
    if name not in MODELS:
        raise InputError(f"There is no model named {name!r}. {suggest(name, MODELS)}")


def model_class(name: str) -> "type[EffectModel]":
    check_name(name)
    return pkgutil.resolve_name(MODELS[name])
