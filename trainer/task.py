"""One role of a cluster, as `TF_CONFIG` names it: `python -m trainer.task JOB [--model NAME]`."""

import argparse
import os
import sys

from causcf_core.errors import RunError, exit_code
from causcf_core.settings import Job, load_job


def play_role(job: Job) -> str:
    """The chief returns the export's folder. Workers and servers serve it until they are stopped."""
    import tensorflow as tf

    from trainer.chief import train
    from trainer.executors import OnCluster

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type == "chief":
        return train(job, OnCluster(resolver))
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id, "grpc").join()
    raise RunError("The server of this task stopped.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    code = exit_code(lambda: play_role(load_job(arguments.job).with_model(arguments.model)))
    # TensorFlow's own shutdown waits for every task, including the dead.
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    main()
