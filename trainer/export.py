"""Writes a SavedModel in TensorFlow Serving's layout. It appears whole or not at all."""

from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from causcf_core import files
from causcf_core.errors import RunError
from causcf_core.exports import GRAPH, Card, publish, write_card
from causcf_core.settings import Job
from causcf_core.training_state import TrainingState
from trainer.columns import argument_name
from trainer.data import Data
from trainer.models import yields_effect
from trainer.models.base import Model
from trainer.signatures import Servable, Signature


def export(job: Job, data: Data, model: Model, state: TrainingState) -> str:
    """Returns the new version's folder."""
    name, manifest = job.train.model, data.manifest
    servable = Servable(model, data, yields_effect(name))
    if not all(tf.reduce_all(tf.math.is_finite(v)) for v in servable.variables if v.dtype.is_floating):
        raise RunError("The model's weights are not all finite, so nothing was exported.")

    signatures = servable.signatures()
    root = tf.train.Checkpoint(weights=servable.variables)
    partial = files.join(job.model_folder(name), ".export.partial")
    files.remove(partial)
    traced = {key: _trace(signature) for key, signature in signatures.items()}
    tf.saved_model.save(root, partial, traced)
    _restore_names(partial, [column for _, specs in signatures.values() for column in specs])
    card = Card(
        model=name,
        records_fingerprint=manifest.fingerprint,
        settings=job.train.model_dump(mode="json"),
        user_features=manifest.user_features,
        item_features=manifest.item_features,
        item_level=manifest.item_level,
        yields_effect=yields_effect(name),
        levels=manifest.levels,
        outcome=manifest.outcome,
        uses_positions=model.uses_positions,
        caveat=model.caveat,
        epochs=state.epochs,
        best_epoch=state.best_epoch,
    )
    write_card(partial, card)
    return publish(partial, job, name)


def _trace(signature: Signature) -> Any:
    function, specs = signature
    named = {column: tf.TensorSpec.from_spec(spec, argument_name(column)) for column, spec in specs.items()}
    return tf.function(function, autograph=False).get_concrete_function(named)


def _restore_names(folder: str, names: list[str]) -> None:
    """Puts the columns' own names back, both for servers and for `tf.saved_model.load`."""
    columns = {argument_name(name): name for name in names if argument_name(name) != name}
    if not columns:
        return
    path = files.join(folder, GRAPH)
    saved = SavedModel.FromString(files.read_bytes(path))
    for signature in saved.meta_graphs[0].signature_def.values():
        inputs = {columns.get(alias, alias): signature.inputs.pop(alias) for alias in list(signature.inputs)}
        for column, tensor in inputs.items():
            signature.inputs[column].CopyFrom(tensor)
    for node in saved.meta_graphs[0].object_graph_def.nodes:
        if arguments := node.bare_concrete_function.argument_keywords:
            arguments[:] = [columns.get(alias, alias) for alias in arguments]
    files.write_atomic(path, saved.SerializeToString())
    files.remove(files.join(folder, "fingerprint.pb"))  # optional, and it describes the file as it was
