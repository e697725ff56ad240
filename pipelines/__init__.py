"""All Beam code."""

import logging

# Neither applies: we use no BigQuery, and threads do run Arrow and NumPy in parallel.
_NOISE = ("apitools not found", "If direct_num_workers is not equal to 1")

for _name in ("root", "apache_beam.runners.portability.fn_api_runner.fn_runner"):
    logging.getLogger(_name).addFilter(lambda record: not str(record.msg).startswith(_NOISE))
