"""The protocol's URLs: predict, status and metadata."""

import re
from urllib.parse import unquote

import orjson

from deploy.serving.refusals import Refusal
from deploy.serving.versions import Versions

_VERSION = r"(?:/versions/(?P<version>[0-9]+)|/labels/(?P<label>[^/:]+))?"
_URLS = {
    "POST": re.compile(
        rf"(?i)/v1/models/(?P<name>[^/:]+){_VERSION}:(?-i:(?P<verb>predict|classify|regress))"
    ),
    "GET": re.compile(rf"(?i)/v1/models(?:/(?P<name>[^/:]+))?{_VERSION}(?-i:/(?P<verb>metadata))?"),
}


def answer(versions: Versions, method: str, path: str, body: bytes) -> bytes:
    if not path.lower().startswith("/v1/"):
        raise Refusal(f"Not found. The model is at /v1/models/{versions.name}.", 404)
    if method not in _URLS or not (url := _URLS[method].fullmatch(path)):
        raise Refusal(f"Malformed request: {method} {path[:200]}")
    if not url["name"]:
        raise Refusal("Missing model name in request.")
    name, number = unquote(url["name"]), _number(url["version"])
    if not url["verb"]:
        return _status(versions, name, number)
    if url["label"]:
        raise Refusal(f"Unrecognized servable version label: {url['label']}")
    with versions.hold(name, number) as served:
        if url["verb"] == "predict":
            return served.export.predict(body)
        if url["verb"] != "metadata":
            raise Refusal(f"The model has no {url['verb']} signature. Use :predict.")
        spec = {"name": name, "signature_name": "", "version": str(served.number)}
        metadata = {"signature_def": {"signature_def": served.export.signature_def}}
        return orjson.dumps({"model_spec": spec, "metadata": metadata})


def _number(digits: str | None) -> int | None:
    if digits and (len(digits) > 100 or int(digits) >= 2**63):
        raise Refusal(f"Failed to convert version: {digits[:100]} to numeric.")
    return int(digits) if digits else None


def _status(versions: Versions, name: str, number: int | None) -> bytes:
    states = versions.states if name == versions.name else {}
    found = [
        {
            "version": str(version),
            "state": state.name,
            "status": {"error_code": "UNKNOWN" if state.error else "OK", "error_message": state.error},
        }
        for version, state in sorted(states.items(), reverse=True)
        if number in (None, version)
    ]
    if not found:
        wanted = "any versions" if number is None else f"version {number}"
        raise Refusal(f"Could not find {wanted} of model {name}", 404)
    return orjson.dumps({"model_version_status": found})
