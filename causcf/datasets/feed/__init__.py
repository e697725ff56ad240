"""A simulated feed whose true effects are known. It writes raw logs and is not an instance of our model."""

from causcf.datasets.feed.logs import simulate
from causcf.datasets.feed.settings import DEMO, PAPER_WIDTHS, Feed
from causcf.datasets.feed.visits import Visits, draw_visits

__all__ = ["DEMO", "PAPER_WIDTHS", "Feed", "Visits", "draw_visits", "simulate"]
