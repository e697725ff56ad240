"""The server's limits, and how it says no."""

import json
import reprlib

MAX_BODY_BYTES = 32 * 2**20
MAX_HEADER_BYTES = 2**20
MAX_CONTAINERS = 2_000_000  # JSON lists and objects, each of which takes 20 times its text in memory
MAX_ROWS = 100_000
MAX_RESULT_VALUES = 4_000_000  # also bounds the grid of users and items behind `top`


class Refusal(Exception):
    """Becomes `{"error": message}` with this HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def show(value: object) -> str:
    """A client's value for a message: short, however large or deep it is."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if isinstance(value, str):
        return json.dumps(value if len(value) <= 200 else value[:200] + "...", ensure_ascii=False)
    return reprlib.repr(value) if type(value) is int else json.dumps(value)


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB. Split the batch.", 413)


def check_rows(field: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise Refusal(f"{show(field)} has {rows:,} rows, over the limit of {MAX_ROWS:,}. Split the batch.")
