import numpy as np
import pandas as pd
import pytest
from scipy import special

from causcf import InputError
from causcf.split_treatment import rank_people, split
from causcf.split_treatment.inputs import read_inputs
from causcf.split_treatment.study import Study
from causcf_core.sections import load

START = pd.Timestamp("2026-03-08")
STUDY = """
logs = "events.parquet"
id = "account"
proxy = "teams"
outcome = "work"
covariates = ["mail", "work"]
{top}
[events]
start = 2026-03-08T00:00:00Z
before = "7d"
during = "5d"
after = "10d"
{more}
"""


def write(folder, events, top="", more=""):
    events.to_parquet(folder / "events.parquet")
    (folder / "study.toml").write_text(STUDY.format(top=top, more=more))
    return folder / "study.toml"


def scattered(seed=0, size=12_000):
    """Events at whole half days, so that many fall exactly on a window's edge."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "account": random.integers(1200, size=size),
            "event": random.choice(["mail", "work", "teams", "other"], size, p=[0.35, 0.4, 0.1, 0.15]),
            "timestamp": START + pd.to_timedelta(random.integers(-18, 34, size) * 12, "h"),
            "minutes": random.integers(1, 9, size),
        }
    )


@pytest.mark.parametrize("measure", ["active", "count", "sum", "any"])
def test_people_match_a_slow_reading_of_the_windows(tmp_path, measure):
    events = scattered()
    logs = read_inputs(
        load(Study, write(tmp_path, events, more=f'value = "minutes"\nmeasure = "{measure}"'))
    ).logs
    expected = {}
    rows = list(events.assign(day=(events.timestamp - START) // pd.Timedelta("1D")).itertuples())
    for account, places in events.groupby("account").indices.items():
        own = [rows[place] for place in places]
        if not any(-7 <= row.day < 0 for row in own) or any(
            row.event == "teams" and row.day < 0 for row in own
        ):
            continue
        mail = [row for row in own if row.event == "mail" and -7 <= row.day < 0]
        work = [row for row in own if row.event == "work" and 5 <= row.day < 15]
        days = [row.day for row in mail]
        outcomes = {
            "active": len({row.day for row in work}),
            "count": len(work),
            "sum": sum(row.minutes for row in work),
            "any": bool(work),
        }
        tried = any(row.event == "teams" and 0 <= row.day < 5 for row in own)
        summaries = [len(days), len(set(days)), -1 - max(days, default=-8), sum(row.minutes for row in mail)]
        expected[str(account)] = [
            tried,
            outcomes[measure],
            *summaries,
            *(days.count(day) for day in range(-7, 0)),
        ]
    found = np.column_stack([logs.treated, logs.outcome, logs.covariates.to_pandas().filter(like="mail")])
    assert dict(zip(logs.ids.to_pylist(), found.tolist(), strict=True)) == expected
    assert sum(logs.left_out.values()) == events.account.nunique() - len(expected)


def test_nothing_from_the_proxys_window_on_changes_who_is_studied_or_their_covariates(tmp_path):
    events, other = scattered(), scattered(1)
    changed = pd.concat([events[events.timestamp < START], other[other.timestamp >= START]]).sample(
        frac=1, random_state=0
    )
    first, second = (read_inputs(load(Study, write(tmp_path, log))).logs for log in (events, changed))
    assert first.ids == second.ids and first.covariates == second.covariates


def story(seed, size, first_id=0, nudged=0):
    """Those whose mail is rising gain most, which only the sequence shows."""
    random = np.random.default_rng(seed)
    trend, busy = random.normal(size=(2, size))
    mail = random.poisson(np.exp(1 + 0.3 * busy[:, None] + 0.25 * trend[:, None] * np.arange(-3, 4)))
    rise = np.log1p(mail[:, 4:].sum(axis=1)) - np.log1p(mail[:, :3].sum(axis=1))
    level = np.log1p(mail.sum(axis=1)) - 3
    tried = random.random(size) < special.expit(level - 1 + 3 * nudged)
    effect = 2 * special.expit(2 * rise) * np.exp(0.2 * level)
    work = random.poisson(2 * np.exp(0.5 * level) + tried * effect * 2)
    counts = np.column_stack([mail, np.ones(size, int), tried, work])
    person, slot = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 10)
    names, days = np.array(["mail"] * 7 + ["work", "teams", "work"]), np.array([*range(-7, 0), -1, 2, 14])
    return pd.DataFrame(
        {
            "account": person + first_id,
            "event": names[slot],
            "timestamp": START + pd.to_timedelta(days[slot], "D"),
        }
    ), pd.Series(effect)


def test_the_cnn_learns_from_sequences_and_its_saved_model_ranks_new_people(tmp_path):
    events, effect = story(0, 2500)
    nudged = np.arange(3000) % 2
    story(1, 3000, 10_000, nudged)[0].to_parquet(tmp_path / "trial.parquet")
    pd.DataFrame({"account": 10_000 + np.arange(3000), "z": nudged}).to_csv(
        tmp_path / "assigned.csv", index=False
    )
    more = 'measure = "count"\n[refutation]\nplacebos = 1\nstrengths = [1.0]\n'
    more += '[experiment]\npath = "assigned.csv"\nassignment = "z"\nevents = "trial.parquet"'
    study = write(tmp_path, events, 'learners = ["iptw-cnn"]', more)
    result = split(study)
    assert result.selected == "iptw-cnn/all-seq" and result.validation.verdict == "confirmed"
    ranked = pd.read_parquet(tmp_path / "out/ranking.parquet").set_index("account").effect
    assert ranked.corr(effect, method="spearman") > 0.75

    later, effect = story(2, 500)
    later["timestamp"] += pd.Timedelta("30D")
    new = pd.DataFrame({"account": range(500)})
    assert (
        rank_people(study, new, events=later, start="2026-04-07").effect.corr(effect, method="spearman")
        > 0.75
    )
    with pytest.raises(InputError, match="give `start`"):
        rank_people(study, new)
    for renamed in {"mail": "Mail"}, {"mail": "1", "work": "2"}:
        with pytest.raises(InputError, match="no event is named 'mail'"):
            rank_people(study, new, events=later.replace({"event": renamed}), start="2026-04-07")


def test_a_table_of_people_adds_columns_and_people_with_no_events(tmp_path):
    pd.DataFrame({"account": range(1500), "plan": ["a", "b", "c"] * 500}).to_parquet(
        tmp_path / "people.parquet"
    )
    study = write(tmp_path, scattered(), more='people = "people.parquet"\nsequences = false')
    study.write_text(study.read_text().replace('"mail", ', '"mail", "plan", '))
    inputs = read_inputs(load(Study, study))
    last = inputs.logs.covariates.to_pylist()[-1]
    assert list(inputs.sets) == ["all"] and (last["plan"], last["mail:count"], last["mail:idle"]) == (
        "c",
        0,
        7,
    )


def test_a_log_that_covers_part_of_a_window_is_flagged_in_the_result(tmp_path):
    events = scattered()
    assert not read_inputs(load(Study, write(tmp_path, events))).logs.warnings
    cut = events[(events.timestamp - START).between(pd.Timedelta("-4D"), pd.Timedelta("9D"))]
    before, after = split(write(tmp_path, cut, 'learners = ["r-linear"]', "sequences = false")).warnings
    assert "3.0 days of the `before` window" in before and "6.0 days of the `after` window" in after


def test_an_experiments_log_must_hold_the_proxy(tmp_path):
    scattered(1).replace({"event": {"teams": "Teams"}}).to_parquet(tmp_path / "trial.parquet")
    pd.DataFrame({"account": range(1200), "z": [0, 1] * 600}).to_parquet(tmp_path / "assigned.parquet")
    more = '[experiment]\npath = "assigned.parquet"\nassignment = "z"\nevents = "trial.parquet"'
    with pytest.raises(InputError, match=r"trial\.parquet: no event is named 'teams'"):
        split(write(tmp_path, scattered(), more=more))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"teams"', '"team"', "no event is named 'team'. Did you mean 'teams'"),
        ('"mail"', '"plan"', "no event is named 'plan'"),
        ("2026-03-08", "2025-03-08", "no event falls in the `before` window"),
        ('"5d"', '"50d"', "no event falls in the `after` window"),
        ('"7d"', '"36h"', "whole number of steps"),
        ("[events]", '[events]\nmeasure = "sum"', "`value` must name"),
    ],
)
def test_bad_event_studies_name_the_cause(tmp_path, old, new, words):
    study = write(tmp_path, scattered())
    study.write_text(study.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        split(study)
