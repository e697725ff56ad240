"""Feature columns: what each one is (`describe`), and its values as the records hold them (`conform`)."""

from causcf_core.features.conforming import conform
from causcf_core.features.describing import describe

__all__ = ["conform", "describe"]
