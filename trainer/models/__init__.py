"""The models by name. A model is one file and one line here. Importing this does not import TensorFlow."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

from causcf_core.errors import InputError, suggest
from causcf_core.settings import Train

if TYPE_CHECKING:
    from trainer.data import Data
    from trainer.models.base import Model


class Entry(NamedTuple):
    location: str  # within this package
    yields_effect: bool = True  # or only a score to rank by


MODELS = {
    "causcf": Entry("causcf.model:CausCF"),
    "causcf-paper": Entry("paper:PaperCausCF"),
    "causcf-u": Entry("paper_parts:UserTermOnly"),
    "causcf-i": Entry("paper_parts:ItemTermOnly"),
    "tarnet": Entry("tarnet:TARNet"),
    "cfr-mmd": Entry("cfr:CFR"),
    "cevae": Entry("cevae:CEVAE"),
    "cause": Entry("cause:CausE"),
    "cause-i": Entry("cause:CausEItems"),
    "ncf": Entry("ncf:NCF", yields_effect=False),
    "wdl": Entry("wdl:WideAndDeep", yields_effect=False),
    "ulrmf": Entry("ulrmf:ULRMF", yields_effect=False),
}


def check_name(name: str) -> None:
    if name not in MODELS:
        raise InputError(f"There is no model named {name!r}. {suggest(name, MODELS)}")


def yields_effect(name: str) -> bool:
    check_name(name)
    return MODELS[name].yields_effect


def create(data: "Data", settings: Train) -> "Model":
    from trainer.models.amounts import WithAmounts

    check_name(settings.model)
    model = pkgutil.resolve_name(f"{__name__}.{MODELS[settings.model].location}")(data, settings)
    return model if data.manifest.outcome == "purchase" else WithAmounts(model, data, settings)
