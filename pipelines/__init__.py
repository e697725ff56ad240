import logging

from causcf_core.errors import InputError, RunError

# Neither applies: we use no BigQuery, and threads do run Arrow and NumPy in parallel.
_NOISE = ("apitools not found", "If direct_num_workers is not equal to 1")


def _is_news(record: logging.LogRecord) -> bool:
    """Beam logs a traceback for every exception, also for those that `prepare` reports in words."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, InputError | RunError) and not str(record.msg).startswith(_NOISE)


logging.getLogger().addFilter(_is_news)
for _name in ("common", "worker.sdk_worker", "portability.fn_api_runner.fn_runner"):
    logging.getLogger(f"apache_beam.runners.{_name}").addFilter(_is_news)
