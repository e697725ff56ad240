"""One role of a cluster, as `TF_CONFIG` names it: `python -m trainer.task JOB [--model NAME] [--restart]`."""

import argparse
import contextlib
import os

from causcf_core import progress, roles
from causcf_core.errors import InputError, Interruption, RunError, exit_code, leave
from causcf_core.runs import Run
from causcf_core.sections import load
from causcf_core.settings import Job
from causcf_core.training_state import claim
from trainer.models import check_name
from trainer.watchdog import Watchdog


def play_role(job: Job, restart: bool = False, claimed: bool = False) -> str:
    """Returns when the run ends, with the export's folder. If it fails, only the chief raises its error.

    `claimed` says that the launcher holds the job's claim.
    """
    if not (placement := roles.read_placement()):
        raise InputError("TF_CONFIG is not set. To train in one process, run `causcf train`.")
    check_name(job.train.model)
    run = Run.of(job, placement)
    if placement.task.type != "chief":
        return _serve(run, placement)
    with run.lead():
        if export := run.result():
            return export
        # A chief that starts again must keep what this run has done.
        first, resuming = not run.status(), run.was_interrupted()
        own_claim = claim(job, restart and first, 0 if first else run.lock_wait)
        with run.beating(), contextlib.nullcontext() if claimed else own_claim:
            export = _direct(job, run, placement, resuming)
        run.end(0, export)
    return export


def _direct(job: Job, run: Run, placement: roles.Placement, resuming: bool) -> str:
    watchdog = Watchdog(placement, job.cluster)

    import tensorflow as tf

    from trainer import chief, executors

    workers = watchdog.await_tasks(all_workers=not resuming)
    with watchdog.watch():
        try:
            cluster = tf.train.ClusterSpec(placement.cluster | {"worker": workers})
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                cluster, task_type="chief", task_id=0, rpc_layer="grpc"
            )
            executor = executors.OnCluster(resolver, watchdog.note_progress)
            executor.check_storage(run.folder)
            return chief.train(job, executor)
        except executors.CLUSTER_ERRORS as error:
            raise Interruption(executors.describe(error)) from None


def _serve(run: Run, placement: roles.Placement) -> str:
    role, index = placement.task.type, placement.task.index
    if role == "ps":
        # Its operations are many and small, and sharing one among threads costs more than it saves.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

    import tensorflow as tf

    try:
        server = tf.distribute.Server(tf.train.ClusterSpec(placement.cluster), role, index, "grpc")
    except tf.errors.OpError:
        raise RunError(f"{role} {index} cannot listen at {placement.address}. Is the port in use?") from None
    progress.say(f"{role} {index} is listening on every interface, without authentication: {server.target}")
    ending = run.follow()
    progress.say(f"The run has failed: {ending.message}" if ending.code else "The run has ended.")
    return "" if ending.code else ending.message


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--model")
    parser.add_argument("--restart", action="store_true")
    # The local launcher's: it holds the claim, and gives a copy of the job file in this folder.
    parser.add_argument("--launched-from", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    def play() -> None:
        job = load(Job, arguments.job, arguments.launched_from).with_model(arguments.model)
        play_role(job, arguments.restart, claimed=bool(arguments.launched_from))

    try:
        leave(exit_code(play))
    except KeyboardInterrupt:
        leave(130)


if __name__ == "__main__":
    main()
