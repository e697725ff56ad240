import sys
from pathlib import Path

import pytest

from causcf_core import exports
from causcf_core.settings import load_job
from deploy import namespace
from tests.deploy.processes import needs_namespace

pytestmark = needs_namespace


def play(scenario, job):
    assert (
        namespace.run([sys.executable, str(Path(__file__).with_name("by_hand.py")), scenario, str(job)]) == 0
    )


def test_workers_that_die_or_freeze_for_good_cost_no_restart_and_the_rest_exit(prepared, trained):
    job = prepared("epochs = 7\npatience = 7\n[cluster]\nsilence_timeout = '6s'")
    play("workers_lost_for_good", job)
    card, alone = (
        exports.read_card(exports.latest_export(load_job(path), "causcf")) for path in (job, trained)
    )
    assert len(card.epochs) == 7 and len({epoch.pairs for epoch in card.epochs + alone.epochs}) == 1
    assert card.epochs[2].validation_loss == pytest.approx(alone.epochs[2].validation_loss, rel=0.01)


def test_a_server_on_other_storage_is_refused_before_training(prepared):
    play("storage_not_shared", prepared())


def test_tasks_that_never_start_are_named(prepared):
    play("tasks_missing", prepared("[cluster]\nstart_timeout = '1s'"))
