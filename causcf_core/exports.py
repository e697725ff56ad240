"""Where a model's exports lie, and the card that describes each one."""

import pydantic

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.records.manifest import TWO_LEVELS, Features, Outcome
from causcf_core.settings import Job
from causcf_core.training_state import Epoch

FORMAT_VERSION = 2  # the latest that can be read; a card states the oldest that describes its export
GRAPH = "saved_model.pb"  # an export is whole once it has this file


class Card(pydantic.BaseModel, frozen=True):
    """`assets.extra/card.json` in an export: enough to feed it when the records have changed or gone."""

    format_version: int = 1
    model: str
    records_fingerprint: str
    settings: dict[str, object]  # the [train] section
    user_features: Features
    item_features: Features
    item_level: str | None
    yields_effect: bool = True  # otherwise the export's one output is `score`
    levels: tuple[str, ...] = TWO_LEVELS  # if more than two, the columns of `ite_by_level`
    outcome: Outcome = "purchase"  # the unit of `ite`
    uses_positions: bool
    caveat: str | None = None
    epochs: tuple[Epoch, ...]
    best_epoch: int


def export_folder(job: Job, model: str) -> str:
    return files.join(job.model_folder(model), "export")


def _numbers(folder: str) -> list[int]:
    return sorted(int(name) for name in files.list_names(folder) if name.isdecimal())


def versions(job: Job, model: str) -> list[int]:
    folder = export_folder(job, model)
    return [number for number in _numbers(folder) if files.exists(files.join(folder, str(number), GRAPH))]


def publish(written: str, job: Job, model: str) -> str:
    """Makes a folder the model's next version, and returns its new path."""
    folder = export_folder(job, model)
    version = files.join(folder, str(max(_numbers(folder), default=0) + 1))
    files.move_folder(written, version, last=GRAPH)
    return version


def latest_export(job: Job, model: str) -> str:
    if not (found := versions(job, model)):
        raise InputError(
            f"{export_folder(job, model)} holds no export. Run `causcf train --model {model}` first."
        )
    return files.join(export_folder(job, model), str(found[-1]))


def card_path(export: str) -> str:
    return files.join(export, "assets.extra", "card.json")


def write_card(export: str, card: Card) -> None:
    plain = card.yields_effect and len(card.levels) == 2 and card.outcome == "purchase"
    versioned = card.model_copy(update={"format_version": 1 if plain else 2})
    files.write_atomic(card_path(export), versioned.model_dump_json())


def read_card(export: str) -> Card:
    try:
        card = Card.model_validate_json(files.read_bytes(card_path(export)))
    except (OSError, pydantic.ValidationError):
        raise InputError(f"{card_path(export)} is missing or damaged. Run `causcf train` again.") from None
    if card.format_version > FORMAT_VERSION:
        raise InputError(f"{export} was written by a later causcf. Upgrade, or run `causcf train` again.")
    return card
