"""The placebo and unobserved-confounding tests: every learner is fitted again on altered data."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import special

from causcf.split_treatment import noise
from causcf.split_treatment.crossfit import deal_folds, in_parallel
from causcf.split_treatment.learners import LEARNERS
from causcf.split_treatment.models.base import Task
from causcf.split_treatment.models.model import whole
from causcf.split_treatment.models.smooth import fit_linear
from causcf.split_treatment.propensity import fit_propensity
from causcf.split_treatment.race import Mix, Race, mixed
from causcf.split_treatment.result import Confounded, Placebo
from causcf.split_treatment.sample import Sample, information, own_arm, smaller_arm, thin, with_share
from causcf.split_treatment.study import Refutation

_ROWS = 30_000
_ROWS_FOR_A_RARE_ARM = 150_000
_RARE = 0.1
_MOST_CORRELATION = 0.7

Outputs = dict[str, np.ndarray]  # each member's, for the reference group


@dataclass(frozen=True)
class Confounder:
    """The observed covariate that confounds most, which sets the scale of the synthetic ones."""

    column: int
    imbalance: float  # its standardised difference between the arms
    correlation: float  # with the outcome, within arms


@dataclass(frozen=True)
class Refits:
    untouched: Outputs
    placebos: list[Outputs]
    confounded: dict[float, Outputs]
    strongest: Confounder
    placebo_error: float  # of one placebo's mean effect
    placebo_scale: float  # from a placebo's noise to that of the real fit, which had other rows and residuals

    def placebo(self, mix: Mix, real_spread: float, unit: float) -> Placebo:
        effects = np.array([mixed(mix, outputs) for outputs in self.placebos])
        return Placebo(
            effect=unit * effects.mean(),
            error=unit * self.placebo_error / np.sqrt(len(effects)),
            spread=unit * self.placebo_scale * np.median(effects.std(axis=1)),
            real_spread=unit * real_spread,
        )

    def confounding(self, mix: Mix, unit: float) -> list[Confounded]:
        before = mixed(mix, self.untouched)
        top = _top_half(before)
        best = before[top].mean() - before.mean()
        runs = []
        for strength, outputs in self.confounded.items():
            after = mixed(mix, outputs)
            chosen = _top_half(after)
            gain = (before[chosen].mean() - before.mean()) / best if best > 1e-12 else 1.0
            runs.append(
                Confounded(
                    strength=strength,
                    kept=chosen[top].mean(),
                    gain_kept=gain,
                    shift=unit * (after - before).mean(),
                )
            )
        return runs


def _top_half(effects: np.ndarray) -> np.ndarray:
    return effects.argsort(kind="stable").argsort() >= len(effects) // 2


def refute(
    race: Race, propensity_model: str, reference: np.ndarray, settings: Refutation, seed: int
) -> Refits:
    full, random = race.sample, np.random.default_rng([seed, 1])
    smaller = smaller_arm(full.treated)
    most = min(max(2 * smaller, _ROWS), _ROWS_FOR_A_RARE_ARM) if smaller < _RARE * len(full.x) else _ROWS
    sample = full.take(thin(full.treated, most, random))
    sample = dataclasses.replace(
        sample, propensity=with_share(sample.propensity, full.treated.mean(), sample.treated.mean())
    )
    strongest, strengths = _strongest(sample), sorted(set(settings.strengths))
    needed = {name: race.members[name].entry for mix in race.candidates.values() for name in mix}

    def refit(changed: Sample, group: np.ndarray = reference) -> Outputs:
        added = changed.x.shape[1] - sample.x.shape[1]

        def fit(name: str) -> np.ndarray:
            features = needed[name].features
            columns = (*range(added), *(column + added for column in features.columns))
            model = LEARNERS[needed[name].learner].fit(
                changed.take(np.arange(len(changed.x)), columns), features, seed
            )
            return model.predict(group.take(columns, axis=1))

        return dict(zip(needed, in_parallel(fit, needed), strict=True))

    placebos = [refit(with_placebo(sample, propensity_model, random)) for _ in range(settings.placebos)]
    confounded = {}
    for strength in strengths:
        changed = with_confounder(sample, strongest, strength, random)
        confounded[strength] = refit(
            changed, np.column_stack([random.choice(changed.x[:, 0], len(reference)), reference])
        )
    real_noise = (sample.outcome - own_arm(sample.treated, sample.expected)).std()
    placebo_noise = (sample.outcome - sample.marginal()).std() + 1e-12
    return Refits(
        refit(sample),
        placebos,
        confounded,
        strongest,
        placebo_error=sample.outcome.std() / np.sqrt(information(sample.treated)),
        placebo_scale=np.sqrt(information(sample.treated) / information(full.treated))
        * real_noise
        / placebo_noise,
    )


def with_placebo(sample: Sample, propensity_model: str, random: np.random.Generator) -> Sample:
    """The proxy is shuffled, and its propensity fitted again. The outcome given covariates is unchanged."""
    treated = random.permutation(sample.treated)
    seed = int(random.integers(2**30))
    propensity = fit_propensity(
        sample.x, treated, deal_folds(treated, random), seed, [propensity_model], count=2
    )
    marginal = sample.marginal()
    return dataclasses.replace(
        sample,
        treated=treated,
        propensity=propensity.held_out,
        expected=np.column_stack([marginal, marginal]),
        residual=noise.tame(sample.outcome - marginal, sample.precision, sample.kind),
    )


def with_confounder(
    sample: Sample, strongest: Confounder, strength: float, random: np.random.Generator
) -> Sample:
    """A new first covariate, tied to what the others leave unexplained of the proxy and the outcome."""
    residual = sample.outcome - own_arm(sample.treated, sample.expected)
    link, shift = min(strength * strongest.correlation, _MOST_CORRELATION), strength * strongest.imbalance
    own = link * residual / (residual.std() + 1e-12) + np.sqrt(1 - link**2) * random.standard_normal(
        len(residual)
    )
    confounder = own + shift * (sample.treated - sample.propensity)

    # It is unrelated to the other covariates, so the shared models only need it added to what they predict.
    odds = special.logit(sample.propensity.clip(1e-6, 1 - 1e-6))
    task = Task(
        np.column_stack([confounder, odds - odds.mean()]).astype(np.float32),
        sample.treated,
        np.ones(len(odds)),
        link="logit",
    )
    expected = sample.expected + (own @ residual) / (own @ own) * (
        confounder[:, None] - shift * (np.arange(2) - sample.propensity[:, None])
    )
    return dataclasses.replace(
        sample,
        x=np.column_stack([confounder.astype(np.float32), sample.x]),
        propensity=whole(task, fit_linear(task)).predict(task.x)[:, 0],
        expected=expected,
        residual=noise.tame(
            sample.outcome - own_arm(sample.treated, expected), sample.precision, sample.kind
        ),
    )


def _strongest(sample: Sample) -> Confounder:
    columns = np.column_stack([sample.x, sample.outcome.astype(np.float32)])
    means = np.array([columns[sample.treated == arm].mean(axis=0, dtype=np.float64) for arm in (0, 1)])
    within = columns - means[sample.treated.astype(int)].astype(np.float32)
    spread = within.std(axis=0, dtype=np.float64) + 1e-9
    imbalance = (np.abs(means[1] - means[0]) / spread)[:-1]
    correlation = (np.abs(within[:, -1] @ within) / len(within) / spread / spread[-1])[:-1]
    column = int((imbalance * correlation).argmax())
    return Confounder(column, float(imbalance[column]), float(correlation[column]))
