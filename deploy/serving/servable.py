"""One export, loaded into a session and fed by its signatures, as TensorFlow Serving does."""

from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.saved_model.loader_impl import SavedModelLoader

from causcf_core.exports import read_card
from deploy.serving.refusals import Refusal
from deploy.serving.request import DEFAULT_SIGNATURE, read_request
from deploy.serving.response import write_response
from deploy.serving.shapes import check_shapes, vector_widths
from deploy.serving.tensors import Arrays, Signature, Spec


class LoadedExport:
    def __init__(self, export: str) -> None:
        """Raises if the export cannot answer. Otherwise its first request is as quick as any other."""
        read_card(export)
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        self._calls: dict[str, Any] = {}
        try:
            self._load(export)
        except BaseException:
            self.close()
            raise

    def predict(self, body: bytes) -> bytes:
        name, inputs, in_rows = read_request(body, self._signatures)
        check_shapes(name, inputs, self._signatures)
        try:
            return write_response(self._run(name, inputs), in_rows)
        except tf.errors.InvalidArgumentError as error:
            raise Refusal(f"The signature {name} refused these inputs: {error.message[:500]}") from None
        except tf.errors.ResourceExhaustedError:
            raise Refusal("The server is out of memory. Split the batch.", 429) from None

    def close(self) -> None:
        self._calls.clear()
        self._session.close()

    def _load(self, export: str) -> None:
        definitions = SavedModelLoader(export).load(self._session, ["serve"]).signature_def
        if DEFAULT_SIGNATURE not in definitions:
            raise ValueError(f"It has no signature {DEFAULT_SIGNATURE}.")
        self.signature_def = {
            name: MessageToDict(
                definition, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
            )
            for name, definition in definitions.items()
        }
        self._signatures = {
            name: Signature(_specs(definition.inputs), _specs(definition.outputs))
            for name, definition in definitions.items()
            if not name.startswith("__")  # the initialiser
        }
        for name, signature in self._signatures.items():
            if signature.inputs:
                # `Session.run` checks each feed in Python, which takes longer than a small batch does.
                self._calls[name] = self._session._make_callable_from_options(
                    CallableOptions(
                        feed=[definitions[name].inputs[key].name for key in signature.inputs],
                        fetch=[definitions[name].outputs[key].name for key in signature.outputs],
                    )
                )
                self._warm(name)

    def _warm(self, name: str) -> None:
        widths, inputs = vector_widths(name, self._signatures), {}
        if -1 in widths.values():
            return
        for key, spec in self._signatures[name].inputs.items():
            shape = (1, widths[key]) if key in widths else np.abs(spec.shape).astype(int)
            inputs[key] = np.full(shape, "" if spec.dtype == "string" else 0, spec.numpy_type)
        for key, values in self._run(name, inputs).items():
            if not widths and values.dtype.kind == "f" and not np.isfinite(values).all():
                raise ValueError(f"The output {key} of {name} is not finite.")

    def _run(self, name: str, inputs: Arrays) -> Arrays:
        signature = self._signatures[name]
        results = self._calls[name](*map(inputs.__getitem__, signature.inputs))
        return dict(zip(signature.outputs, map(np.asarray, results), strict=True))


def _specs(tensors: Any) -> dict[str, Spec]:
    return {
        name: Spec(tf.as_dtype(info.dtype).name, tuple(dim.size for dim in info.tensor_shape.dim))
        for name, info in sorted(tensors.items())
    }
