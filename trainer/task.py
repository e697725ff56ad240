"""One role of a cluster, as `TF_CONFIG` names it: `python -m trainer.task JOB [--model NAME]`."""

import argparse
import signal

from causcf_core import progress, roles
from causcf_core.errors import InputError, RunError, exit_code
from causcf_core.settings import Job, load_job
from causcf_core.training_state import check_trainable
from trainer.models import check_name


def play_role(job: Job) -> str:
    """The chief returns the export's folder. Workers and servers serve it until they are stopped."""
    if not (placement := roles.read_placement()):
        raise InputError("TF_CONFIG is not set. To train in one process, run `causcf train`.")
    role, index = placement.task.type, placement.task.index
    check_name(job.train.model)
    if role == "chief":
        check_trainable(job)

    import tensorflow as tf

    cluster = tf.train.ClusterSpec(placement.cluster)
    if role == "chief":
        from trainer import chief, executors

        return chief.train(job, executors.OnCluster(tf.distribute.cluster_resolver.TFConfigClusterResolver()))

    server = tf.distribute.Server(cluster, role, index, "grpc")
    progress.say(f"{role} {index} is listening on every interface, without authentication.")
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_DFL)  # Python's handlers never run inside `join`
    server.join()
    raise RunError(f"The server of {role} {index} stopped.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    roles.leave(exit_code(lambda: play_role(load_job(arguments.job).with_model(arguments.model))))


if __name__ == "__main__":
    main()
