from causcf.split_treatment.inputs import read_inputs
from causcf.split_treatment.study import Study


def test_names_that_nearly_match_are_announced(tmp_path):
    rows = ["account,event,timestamp", "0,Login,2026-03-01", "0,Use,2026-03-03"]
    for person in range(40):
        rows += [f"{person},login,2026-03-01"]
        rows += [f"{person},try,2026-03-02", f"{person},use,2026-03-03"] * (person % 2)
    (tmp_path / "events.csv").write_text("\n".join(rows))
    study = Study(
        logs=str(tmp_path / "events.csv"),
        id="account",
        proxy="try",
        outcome="use",
        covariates=["login"],
        categorical=["zipp"],
        events={"start": "2026-03-02", "before": "1d", "during": "1d", "after": "1d"},
    )
    login, use, setting = read_inputs(study).logs.warnings
    assert "'Login', which are not counted as 'login'" in login
    assert "'Use', which are not counted as 'use'" in use
    assert "`categorical` names 'zipp'" in setting
