"""Columns of any Arrow type as text, numbers or lists. A cell that cannot be read becomes null."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import InputError

TEXT_LIST = pa.list_(pa.string())
MISSING_WORDS = pa.array(
    [
        *("", "na", "n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "-", "?"),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#num!"),  # spreadsheets' failed formulas
    ]
)

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_TRUTH_WORDS = pa.array(["false", "true"])
_FLAG_WORDS = pa.array(["no", "yes", "n", "y", "f", "t"])
_LIST_VALUE = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,"'][^,"']*)"""


class CellError(ValueError):
    """A whole column cannot be trusted. The message continues a sentence that begins with its name."""


@contextlib.contextmanager
def in_column(path: str, name: str) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        raise InputError(f"{path}: column {name!r} {error}") from None


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def single(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, with no dictionary, and with every kind of text as `string`."""
    column = single(column)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type) or column.type in (pa.binary(), pa.large_binary()):
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid:
            raise CellError("holds bytes that are not UTF-8 text. Save it as text.") from None
    return column


def keep_where(mask: pa.Array | np.ndarray, column: pa.Array) -> pa.Array:
    return pc.if_else(mask, column, pa.scalar(None, column.type))


def to_mask(column: pa.Array) -> np.ndarray:
    return column.fill_null(False).to_numpy(zero_copy_only=False)


def is_missing(column: pa.Array) -> np.ndarray:
    """Which cells say "no value" where a number, a time or a list is due."""
    missing = to_mask(pc.is_null(column, nan_is_null=True))
    if is_text(column.type):
        return missing | to_mask(pc.is_in(pc.ascii_lower(pc.utf8_trim_whitespace(column)), MISSING_WORDS))
    return missing


def refuse_nested(column: pa.Array) -> None:
    if pa.types.is_nested(column.type):
        example = column.drop_null()[:1].to_pylist()
        raise CellError(f"holds nested values, such as {str(example)[1:-1][:60]}. Give it one value a cell.")


def to_text(column: pa.Array) -> pa.Array:
    """Text, null where empty. 7, 7.0 and "7" all become "7"."""
    column = plain(column)
    refuse_nested(column)
    if pa.types.is_floating(column.type):
        numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return keep_where(np.isfinite(numbers), pc.if_else(whole, digits, column.cast(pa.string())))
    if pa.types.is_decimal(column.type):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0*$", "")
    if isinstance(column.type, pa.UuidType):
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    text = column.cast(pa.string())
    empty = pc.equal(pc.binary_length(text), 0)
    return keep_where(pc.invert(empty), text) if empty.true_count else text


def to_ids(column: pa.Array) -> pa.DictionaryArray:
    """Ids as dictionary-encoded text, so that later work is done once for each distinct id."""
    if not pa.types.is_dictionary(column.type):
        refuse_nested(column)
        is_encodable = is_text(column.type) or pa.types.is_integer(column.type)
        column = pc.dictionary_encode(column if is_encodable else _exact_text(column))
    text, codes = _exact_text(column.dictionary), column.indices.cast(pa.int32())
    if text.null_count:
        codes = keep_where(text.is_valid().take(codes), codes)
    return pa.DictionaryArray.from_arrays(codes, text.fill_null(""), safe=False)


def _exact_text(ids: pa.Array) -> pa.Array:
    if pa.types.is_floating(ids.type):
        numbers = ids.to_numpy(zero_copy_only=False)
        rounded = np.isfinite(numbers) & (np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
        if rounded.any():
            raise CellError(
                f"holds ids as floating-point numbers, such as {numbers[rounded][0]}, which have lost "
                "digits. Export them again as text or integers."
            )
    return to_text(ids)


def to_numbers(column: pa.Array) -> pa.Array:
    """float64. True and false are 1 and 0."""
    column = plain(column)
    refuse_nested(column)
    if not is_text(column.type):
        if pa.types.is_temporal(column.type):
            raise CellError(f"holds times ({column.type}) where numbers are due. Is it the right column?")
        return column.cast(pa.float64(), safe=False)
    try:
        return column.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(column)), "\N{MINUS SIGN}", "-")
        numbers = keep_where(pc.match_substring_regex(text, _NUMBER), text).cast(pa.float64())
        return pc.coalesce(numbers, pc.index_in(text, _TRUTH_WORDS).cast(pa.float64()))


def to_whole(column: pa.Array, least: int = -(2**30), most: int = 2**30) -> pa.Array:
    """int32, for whole numbers from `least` to `most`."""
    if not pa.types.is_integer(column.type):
        column = to_numbers(column)
    numbers = column.to_numpy(zero_copy_only=False)
    usable = (numbers >= least) & (numbers <= most)
    if numbers.dtype.kind == "f":
        usable &= numbers == np.floor(numbers)
    if usable.all():
        return pa.array(numbers.astype(np.int32, copy=False))
    return pa.array(np.where(usable, numbers, 0).astype(np.int32), mask=~usable)


def to_flags(column: pa.Array) -> pa.Array:
    """int32 0 or 1."""
    column = plain(column)
    flags = to_whole(column, 0, 1)
    if flags.null_count and is_text(column.type):
        words = pc.index_in(pc.ascii_lower(pc.utf8_trim_whitespace(column)), _FLAG_WORDS)
        return pc.coalesce(flags, pc.bit_wise_and(words, 1).cast(pa.int32()))
    return flags


def to_lists(column: pa.Array) -> pa.Array:
    """list<string> with no empty values. Text is `["a", "b"]` as JSON, Python or NumPy print it, or `a|b`."""
    column = plain(column)
    if not is_list(column.type):
        text = to_text(column)
        column = _split(keep_where(~is_missing(text), text))
    values = to_text(column.flatten())
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    kept_before = np.append(0, np.cumsum(to_mask(values.is_valid())))
    offsets = kept_before[np.append(0, np.cumsum(lengths))].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.drop_null(), TEXT_LIST, mask=column.is_null())


def is_bracketed(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, rf"(?s)^\s*\[[\s,]*({_LIST_VALUE}[\s,]*)*\]\s*$")


def _split(text: pa.Array) -> pa.Array:
    cells = pc.dictionary_encode(text)
    bracketed = is_bracketed(cells.dictionary).to_pylist()
    lists = map(_split_cell, cells.dictionary.to_pylist(), bracketed)
    return pa.array(lists, TEXT_LIST).take(cells.indices)


def _split_cell(cell: str, bracketed: bool) -> list[str]:
    if not bracketed:
        return [value.strip() for value in re.split(r"[|;,]", cell)]
    inner = cell.strip()[1:-1]
    has_marks = any(mark in inner for mark in ",\"'")
    values = re.findall(_LIST_VALUE, inner) if has_marks else inner.split()
    return [_unquote(value.strip()) for value in values if value.strip() not in ("null", "None")]


def _unquote(value: str) -> str:
    if value[0] not in "\"'":
        return value
    if "\\" in value:
        with contextlib.suppress(ValueError, SyntaxError):
            return json.loads(value) if value[0] == '"' else ast.literal_eval(value)
    return value[1:-1]
