"""The paper's model with only one of its two treatment terms."""

from trainer.models.paper import PaperCausCF


class UserTermOnly(PaperCausCF):
    """p·q + p·d"""

    treated_sides = ("user",)


class ItemTermOnly(PaperCausCF):
    """p·q + q·d"""

    treated_sides = ("item",)
