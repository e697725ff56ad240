"""Times, however they are spelled, as int64 microseconds since 1970. A time without a zone is UTC."""

import contextlib
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.values import (
    CellError,
    is_text,
    keep_where,
    plain,
    refuse_nested,
    to_mask,
    to_numbers,
)

MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1) // MICROSECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PARTS = (
    r"(?i)^(?P<date>.+?)(?:(?:t|[\s,]+(?:at\s+)?)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?[\s\pZ]*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?P<sign>[+-])(?P<zone_hour>[01]?\d):?(?P<zone_minute>[0-5]\d)?)?)?$"
)
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)"
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_PLAIN_DATES = (
    "%Y %m %d",
    *(f"{order} {year}" for order in ("%d %b", "%b %d", "%d %B", "%B %d") for year in ("%Y", "%y")),
)


def to_microseconds(time: datetime) -> int:
    return (time - _EPOCH) // MICROSECOND


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + int(microseconds) * MICROSECOND


def to_times(column: pa.Array, day_first: bool | None = None) -> pa.Array:
    """Null for a cell that is no time. `day_first` settles dates such as 01/02/2026."""
    column = plain(column)
    refuse_nested(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())
    if pa.types.is_temporal(column.type) or pa.types.is_boolean(column.type):
        raise CellError(f"has the type {column.type}, which holds no date. Is it the right column?")
    if column.type == pa.float32() and column.null_count < len(column):
        raise CellError("holds times as 32-bit floats, which have lost digits. Export them as timestamps.")
    cells = pc.dictionary_encode(column if is_text(column.type) else _as_int_or_float(column))
    distinct = cells.dictionary
    return (_from_text(distinct, day_first) if is_text(column.type) else _from_numbers(distinct)).take(
        cells.indices
    )


def _as_int_or_float(column: pa.Array) -> pa.Array:
    """Integers where possible, since a float cannot hold every digit of a count of nanoseconds."""
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        return to_numbers(column)


def _from_numbers(column: pa.Array) -> pa.Array:
    """Unix seconds to nanoseconds, told apart by size (years 1973 to 2286), or 20260301[120000]."""
    numbers = column.fill_null(-1).to_numpy()
    _refuse_dates_like_unix_times(numbers[numbers > 0])
    times, known = np.zeros(len(numbers), np.int64), numbers == 0
    for per_second in (1, 10**3, 10**6, 10**9):
        fits = (numbers >= 1e8 * per_second) & (numbers < 1e10 * per_second)
        scaled = numbers[fits] // 1000 if per_second == 10**9 else numbers[fits] * (10**6 // per_second)
        times[fits] = np.round(scaled)
        known |= fits
    unix = pa.array(times, mask=~known)
    if known.all():
        return unix
    digits = pa.array(np.where((numbers > 0) & (numbers < 1e14), numbers, 0).astype(np.int64)).cast(
        pa.string()
    )
    return pc.coalesce(unix, _from_parts(digits, None))


def _refuse_dates_like_unix_times(numbers: np.ndarray) -> None:
    """2026031415 and 202603141530 would pass for Unix times in 2034 and 1976."""
    for scale in (1, 100):
        if not (len(numbers) and 1.99e9 * scale < numbers.min() and numbers.max() < 2.1e9 * scale):
            continue
        month, day, hour = (numbers // (scale * place) % 100 for place in (10**4, 100, 1))
        if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (hour < 24)).all():
            raise CellError(
                f"holds numbers such as {int(numbers[0])}, which may be Unix times or dates with an hour. "
                "Write times as 2026-03-14T15:30:00Z."
            )


def _from_text(text: pa.Array, day_first: bool | None) -> pa.Array:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:8].cast(pa.timestamp("us", zone))  # a cast that fails is slow, so try a few cells first
            return text.cast(pa.timestamp("us", zone)).cast(pa.int64())
    text = pc.utf8_trim_whitespace(text)
    numeric = keep_where(pc.match_substring_regex(text, r"^\d+(\.\d*)?([eE]\+?\d+)?$"), text)
    _refuse_rounded_times(text)
    times = _from_numbers(_as_int_or_float(numeric))
    return pc.coalesce(times, _from_parts(text, day_first)) if times.null_count else times


def _refuse_rounded_times(text: pa.Array) -> None:
    """A spreadsheet saves a long number with six digits. Other writers drop only zeros."""
    powers = text.filter(pc.match_substring(text, "E+"))
    if pc.all(pc.match_substring_regex(powers, r"^\d([.,]\d{1,5})?E\+\d\d$")).as_py():
        raise CellError(
            f"holds times such as {powers[0].as_py()!r}, which were saved as numbers and have lost digits. "
            "Export them again as text."
        )


def _from_parts(text: pa.Array, day_first: bool | None) -> pa.Array:
    text = pc.replace_substring_regex(text, _COMPACT + r"T?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6")
    text = pc.replace_substring_regex(text, _COMPACT + r"\b", r"\1-\2-\3")
    found = pc.extract_regex(text, _PARTS)
    parts = {field.name: part.fill_null("") for field, part in zip(found.type, found.flatten(), strict=True)}

    def number(name: str) -> np.ndarray:
        return pc.utf8_lpad(parts[name], 1, "0").cast(pa.int64()).to_numpy()

    def says(name: str, word: str) -> np.ndarray:
        return to_mask(pc.equal(pc.ascii_lower(parts[name]), word))

    hour = number("hour")
    hour = np.where(says("half", ""), hour, hour % 12 + 12 * says("half", "p"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(says("sign", "-"), -1, 1)
    seconds = (hour * 60 + number("minute") - zone) * 60 + number("second")
    fraction = pc.utf8_rpad(parts["fraction"], 6, "0").cast(pa.int64()).to_numpy()
    dates = pc.dictionary_encode(parts["date"])
    midnights = pa.array(_read_dates(dates.dictionary.to_pylist(), day_first), pa.int64())
    return pc.add(midnights.take(dates.indices), seconds * 10**6 + fraction)


def _read_dates(dates: list[str], day_first: bool | None) -> list[int | None]:
    """Takes the one order of day and month under which all the dates can be read."""
    for date in dates:
        if re.fullmatch(r"(0?[1-9]|1[0-2])\.(1[3-9]|2\d|3[01])\.\d+", date):
            raise CellError(
                f"holds dates such as {date!r}, but dates with points are read with the day first. "
                "Write dates as 2026-03-01."
            )
    if day_first is not None:
        return [_read_date(date, day_first) for date in dates]
    by_day, by_month = ([_read_date(date, order) for date in dates] for order in (True, False))
    differing = [row for row in zip(dates, by_day, by_month, strict=True) if row[1] != row[2]]
    if all(day is not None for _, day, _ in differing) != all(month is not None for *_, month in differing):
        return min(by_day, by_month, key=lambda times: times.count(None))
    if differing:
        raise CellError(
            f"holds dates such as {differing[0][0]!r}, and does not show whether the day or the month comes "
            "first. Set logs.day_first to true or false, or write dates as 2026-03-01."
        )
    return by_day


def _read_date(date: str, day_first: bool) -> int | None:
    if not re.fullmatch(r"[^:]*\d[^:]*[\s,./-][^:]*", date):
        return None
    order = "%d %m" if day_first or re.fullmatch(r"\d+\.\d+\.\d+", date) else "%m %d"
    words = " ".join(re.split(r"[\s,./-]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", date))))
    for pattern in (*_PLAIN_DATES, f"{order} %Y", f"{order} %y"):
        with contextlib.suppress(ValueError):
            return to_microseconds(datetime.strptime(words.strip(), pattern).replace(tzinfo=UTC))
    return None
