"""`repr`, the Jupyter card and `spy`."""

import re
import xml.dom.minidom

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jsparse as js
from tests.helpers import LAYOUTS, assert_equal, each_format, failed, make


def card(x):
    text = x._repr_html_()
    xml.dom.minidom.parseString(text.replace("&times;", "x"))
    return text


def drawn(x):
    return sorted((int(i), int(j)) for j, i in re.findall(r"M(\d+) (\d+)", card(x)))


@each_format
def test_pictures_show_the_pattern(format):
    x, dense = make(format)
    assert drawn(x) == list(map(tuple, np.argwhere(dense).tolist()))
    assert f"{(dense != 0).sum()} of 17 slots" in card(x)
    assert_equal(js.spy(x, ax=Figure().subplots()).images[0].get_array().filled(0), dense != 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_kind_of_array_prints(layout):
    x, _ = make(layout)
    assert drawn(x) and not drawn(make(layout, density=0, spare=False)[0])
    assert "CapacityError" in card(failed(x)) and "CapacityError" in repr(failed(x))
    texts = []
    jax.jit(lambda x: texts.append(card(x)))(x)
    assert f"capacity={x.capacity}" in texts[0]


def test_empty_shapes_and_foreign_leaves():
    assert "0 &times; 3" in card(js.zeros((0, 3), format="csr"))
    assert "&lt;script&gt;" in card(jax.tree.map(lambda _: "<script>", js.eye(2)))


def test_large_patterns_are_binned():
    x = js.random(jax.random.key(0), (2**31 - 1, 10**6), 500_000)
    assert len(card(x)) < 40_000 and "one entry in 3" in card(x)
    image = js.spy(x, ax=Figure().subplots()).images[0].get_array()
    assert image.shape == (256, 256) and image.sum() == 500_000
