"""The benchmarks write tables in the manual's form. Nothing is timed here."""

import pytest

from benchmarks import report
from benchmarks.__main__ import SECTIONS
from benchmarks.timing import figure, rounded

SECONDS = {
    "A @ X, 64": {
        "roads": {"SciPy": 0.008, "MKL": 0.001, "jsparse": 0.002},
        "random 1M": {"SciPy": 0.16, "MKL": 0.08, "jsparse": 0.01},
    },
    "tanh": {"random 1M": {"SciPy": 0.001, "jsparse": 0.00125}},
}


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0696, "0.070"), (0.999, "1.0"), (9.96, "10"), (1234.0, "1,200"), (136, "136"), (0.0, "0")],
)
def test_measurements_have_two_figures_and_counts_are_exact(value, text):
    assert rounded(value) == text


def test_only_a_loss_is_bold():
    assert [figure(x) for x in (0.94, 0.999, 2.0)] == ["**0.94x**", "1.0x", "2.0x"]


def test_comparison():
    assert "| A @ X, 64 columns | 8.0x | 2.0x | MKL | 1 of 2 |" in report.summary(SECONDS)
    tables = report.comparison({"SciPy": "1"}, SECONDS)
    assert "| A @ X, 64 columns | **0.50x** | 8.0x |" in tables
    assert "| tanh | 1.2 ms | **0.80x** |  |  |  |" in tables


def test_the_manual_has_a_place_for_each_section():
    assert report.missing_markers(["summary", *SECTIONS]) == []
