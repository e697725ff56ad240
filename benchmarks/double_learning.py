"""EconML's double machine learning with LightGBM, the baseline for accuracy and for `run`."""

import lightgbm
import numpy as np
import pandas as pd


class Trees(lightgbm.LGBMRegressor):
    """EconML calls `fit` with arrays alone, so the categorical columns travel as a parameter."""

    def fit(self, X, y, sample_weight=None):
        categorical = self.get_params()["codes"]
        return super().fit(X, np.ravel(y), sample_weight=sample_weight, categorical_feature=categorical)


def trees(categorical: list[int], threads: int = 1, **settings: float) -> Trees:
    return Trees(codes=categorical, verbose=-1, n_jobs=threads, random_state=0, **settings)


def fit_double_learner(features: np.ndarray, logged: pd.DataFrame, categorical: list[int], threads: int = 1):
    """Position is a control. The last stage is small, as effects are noisy. No feature may be missing."""
    from econml.dml import NonParamDML

    learner = NonParamDML(
        model_y=trees(categorical, threads),
        model_t=trees(categorical, threads),
        model_final=trees(categorical, threads, n_estimators=60, num_leaves=8, min_child_samples=20_000),
        cv=2,
        random_state=0,
        allow_missing=True,
    )
    return learner.fit(
        logged["outcome"], logged["treatment"], X=features, W=logged[["position"]].to_numpy(np.float32)
    )
