"""The discontinuity's result in plain words."""

from causcf.evaluation.rdd_result import Discontinuity
from causcf.evaluation.terms import Terms


def no_positions(terms: Terms) -> str:
    advice = " To measure one where there are leave positions, omit `count_exposures`."
    return (
        f"{terms.why_no_discontinuity} A model's estimate then rests on the features explaining everything "
        f"that decides what is shown.{advice * (terms.daily and not terms.weighted)}"
    )


def not_estimable(obstacle: str) -> str:
    return f"The effect cannot be measured from these logs: {obstacle}."


def in_words(result: Discontinuity, terms: Terms) -> str:
    """For a result that has an effect."""
    number, spell = terms.number, terms.spell
    sentences = [
        f"Where users leave the feed, one more impression of a served item changes {terms.words.target} by "
        f"{spell(result.effect, long=True)} (95% interval {number(result.low)} to {number(result.high)}), "
        f"from {terms.rate(result.unseen_rate)}.",
        f"The naive difference between seen and unseen items is {spell(result.naive_effect)}.",
    ]
    if result.purchase_effect:
        change = Terms().spell(result.purchase_effect.value, long=True)
        sentences.insert(1, f"Its chance of being bought changes by {change}.")
    if result.verdict == "trusted":
        sentences.append("Every check passed.")
    elif result.verdict == "suspect":
        sentences += ["Do not rely on the estimate."]
        sentences += [check.message for check in result.checks if check.status == "failed"]
    else:
        smallest = spell(result.detectable_effect, signed=False)
        sentences.append(f"No check failed, but these logs can only confirm an effect well above {smallest}.")
    if result.found_gap and result.found_gap.low > 0:
        sentences.append(
            f"Users seem to leave after finding what they buy: that adds {spell(result.found_gap.value)} "
            "to the fixed-effects estimate and also inflates the paper's, but not this one."
        )
    if result.seen_elsewhere_share:
        sentences.append(
            f"{result.seen_elsewhere_share:.1%} of unseen items were seen in another session within the "
            "window. The effect is on top of such impressions, so it does not add up to the feed's worth."
        )
    return " ".join(sentences)
