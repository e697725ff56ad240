"""All TensorFlow modelling. Importing the package alone does not import TensorFlow."""

import os

# These are read when TensorFlow is first imported, so they stand here for every role.
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # TensorFlow Recommenders refuses Keras 3
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN's rewrites gain these models nothing, take more memory, and print a notice that cannot be silenced.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# Without pings, a call to a frozen task waits for ever.
os.environ.setdefault(
    "TF_GRPC_DEFAULT_OPTIONS",
    "grpc.keepalive_time_ms=5000,grpc.keepalive_timeout_ms=5000,grpc.http2.ping_timeout_ms=10000",
)
