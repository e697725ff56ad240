import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest

from causcf.evaluation.wording import percent, points
from causcf.report.feed import feed_report
from tests.causcf.evaluation.stand_ins import FEED, by_item, item_truth, simulated_pairs, write_records

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x>',
    r"$\frac{a$",
    "{{ 7 * 7 }}",
    "紙おむつ",
    "حليب",
    "_a`b`",
    "w" * 5000,
]


class Page(HTMLParser):
    """Fails on anything that would reach for a script or the network, and on an undefined number."""

    def __init__(self, metrics):
        super().__init__()
        self.pieces, self.charts = [], []
        self.feed(re.sub("<style>[^<]*</style>", "", feed_report(metrics)))
        self.text = " ".join(" ".join(self.pieces).split())
        assert not re.search(r"\b(nan|inf|None|null)\b", " ".join([self.text, *self.charts]))

    def handle_starttag(self, tag, attributes):
        assert tag != "script"
        for name, value in attributes:
            assert name not in ("src", "href") or value.startswith(("data:", "#"))
            assert name != "style" or "nan" not in value
            if name == "src":
                svg = ElementTree.fromstring(base64.b64decode(value.partition(",")[2]))
                self.charts.append(" ".join(svg.itertext()))

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture(scope="module")
def pairs():
    return simulated_pairs()


def test_names_stay_text(tmp_path, pairs):
    def table(rows, prefix):
        return pa.table({prefix + name: [HOSTILE[row % 8] for row in range(rows)] for name in HOSTILE})

    ids = [f"{HOSTILE[item % 8]}{item}" for item in range(FEED.items)]
    records = write_records(
        tmp_path, pairs, users=table(FEED.users, ""), items=table(FEED.items, "i"), item_ids=ids
    )
    metrics = records.measure(by_item(*item_truth(pairs)))
    page = Page(metrics)
    assert set(HOSTILE[:-1]) <= set(page.pieces)
    assert "w" * 61 not in page.text
    assert metrics.most_overstated[0].item_id[:50] in page.text
    assert len(page.charts) == 8
    assert (
        page.text.index("Showing an item") < page.text.index("times the effect") < page.text.index("The jump")
    )


def test_a_suspect_verdict_leads_the_page(tmp_path):
    late = simulated_pairs(FEED.model_copy(update={"leave_error": 2}))
    metrics = write_records(tmp_path, late).measure(by_item(*item_truth(late)))
    text = Page(metrics).text
    assert metrics.summary.startswith("Do not rely")
    assert text.index("Do not rely") < text.index("leave_offset = -2") < text.index("Naive figure")
    assert "times the effect" not in text
    assert "<code>" not in text
    assert metrics.ranking.verdict == "unknown"


DEGENERATE = {
    "no held-out day": (lambda pairs: pairs.assign(held_out=False), "no day is held out"),
    "few users": (lambda pairs: pairs[pairs.user < 12], "cannot tell what showing an item adds"),
    "one pair": (lambda pairs: pairs[:1].assign(held_out=False), "no naive figure"),
    "all seen": (lambda pairs: pairs.assign(leave=FEED.slots, seen=True), "no naive figure"),
    "none seen": (lambda pairs: pairs.assign(leave=0, seen=False), "no naive figure"),
    "no held-out purchase": (
        lambda pairs: pairs.assign(outcome=pairs.outcome & ~pairs.held_out),
        "too little",
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_logs_say_so(tmp_path, pairs, case, positions):
    change, words = DEGENERATE[case]
    users = pa.table({"age": np.arange(FEED.users, dtype="f4")})
    records = write_records(tmp_path, change(pairs[pairs.user < 600]), positions=positions, users=users)
    metrics = records.measure(by_item(*item_truth(pairs)))
    text = Page(metrics).text
    assert words in text
    assert words in metrics.summary
    assert ("ignorability" in text) != positions
    assert metrics.ranking.verdict == "unknown"


def test_small_numbers_keep_their_digits():
    assert [points(value) for value in (0.0512, 0.0000074, 0, None)] == [
        "+5.12",
        "+0.00074",
        "0",
        "\N{EN DASH}",
    ]
    assert [percent(value) for value in (0, 0.00002, 0.25, 0.99999, 1)] == [
        "0%",
        "0.0020%",
        "25.0%",
        "99.9%",
        "100%",
    ]
