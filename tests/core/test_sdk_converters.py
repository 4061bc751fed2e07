"""The builder's own methods as converters."""

import numpy as np
import pytest

import trtcore
from tests.support import assert_same, graph_of, normal
from trtcore import Dim, sdk

X = normal(2, 3)


@pytest.fixture
def converters():
    converters = sdk.ConverterRegistry()
    converters.register("leaky")(sdk.with_kind(sdk.Builder.activation, "leaky_relu"))
    converters.register("unbind")(sdk.Builder.unbind)
    return converters


def test_a_kind_of_a_method_takes_the_method_s_other_arguments_and_no_more(converters):
    graph = graph_of(lambda b, x: converters.convert("leaky", b, [x], {"alpha": 0.5}), x=X.shape)
    assert_same(trtcore.evaluate(graph, X)[0], np.maximum(X, X / 2))
    with pytest.raises(sdk.UnsupportedFormError, match=r"does not take this form.*inplace"):
        graph_of(lambda b, x: converters.convert("leaky", b, [x], {"inplace": True}), x=X.shape)


def test_a_method_counts_for_the_module_that_registers_it(converters):
    assert converters.by_module() == {__name__: ["leaky", "unbind"]}


def test_a_dynamic_number_of_results_is_refused(converters):
    with pytest.raises(sdk.UnsupportedFormError, match="the number of its results, rows, is dynamic"):
        graph_of(lambda b, x: converters.convert("unbind", b, [x], {"axis": 0}), x=(Dim("rows", max=4), 3))


def test_a_mask_is_broadcast_before_it_selects():
    graph = graph_of(lambda b, x: b.masked_select(x, b.constant([True, False, True])), x=X.shape)
    assert_same(trtcore.evaluate(graph, X)[0], X[:, [0, 2]].ravel())
