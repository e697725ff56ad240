"""The discontinuity's result in plain words."""

from causcf.evaluation.rdd_result import Discontinuity

NO_POSITIONS = (
    "These logs have no leave positions, so there is no discontinuity to measure. A model's estimate then "
    "rests on the features explaining everything that decides what is shown."
)


def not_estimable(obstacle: str) -> str:
    return f"The effect cannot be measured from these logs: {obstacle}."


def in_words(result: Discontinuity) -> str:
    """For a result that has an effect."""
    sentences = [
        "Where users leave the feed, one more impression of a served item changes its chance of being "
        f"bought by {_points(result.effect)} percentage points (95% interval {_points(result.low)} to "
        f"{_points(result.high)}), from {result.unseen_rate:.2%}.",
        f"The naive difference between seen and unseen items is {_points(result.naive_effect)} points.",
    ]
    if result.verdict == "trusted":
        sentences.append("Every check passed.")
    elif result.verdict == "suspect":
        sentences += ["Do not rely on the estimate."]
        sentences += [check.message for check in result.checks if check.status == "failed"]
    else:
        smallest = _points(result.detectable_effect).lstrip("+")
        sentences.append(
            f"No check failed, but these logs can only confirm an effect well above {smallest} points."
        )
    if result.found_gap and result.found_gap.low > 0:
        sentences.append(
            f"Users seem to leave after finding what they buy: that adds {_points(result.found_gap.value)} "
            "points to the fixed-effects estimate and also inflates the paper's, but not this one."
        )
    if result.seen_elsewhere_share:
        sentences.append(
            f"{result.seen_elsewhere_share:.1%} of unseen items were seen in another session within the "
            "window. The effect is on top of such impressions, so it does not add up to the feed's worth."
        )
    return " ".join(sentences)


def _points(probability: float | None) -> str:
    """Percentage points, with enough digits for the tiny rates of a large catalogue."""
    return "unknown" if probability is None else f"{100 * probability:+.2g}"
