"""What a frontend gets from the SDK without doing anything for it."""

import numpy as np
import pytest

import trtcore
from trtcore import sdk

ONE, FIVE = np.float32([1]), np.float32([5])


def difference(*args, **kwargs):
    """As the simplest frontend would, which takes the tensors in the order that they come."""
    b, request = sdk.Builder(), sdk.Request(None, args, kwargs)
    arguments = sdk.bind_arguments(request, ["left", "right"], lambda item: hasattr(item, "shape"))
    graph = b.finish(b.subtract(*(b.input(each.name, each.shape) for each in arguments.tensors)))
    return trtcore.compile(graph).reference(*args, **kwargs)


def test_keywords_come_in_the_order_of_the_parameters():
    assert difference(right=ONE, left=FIVE) == difference(FIVE, right=ONE) == 4


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(trtcore.ConversionError, match="no input 'lift'"):
        difference(lift=FIVE, right=ONE)


def test_nested_arguments_can_be_called_as_they_were_given():
    assert difference([FIVE, ONE]) == difference(right={"x": ONE}, left=[FIVE]) == 4


def test_numpy_s_integers_are_sizes_and_axes():
    def build(n):
        b = sdk.Builder()
        x = b.input("x", trtcore.Input(map(n, (1, 3, 8, 8))).shape)
        x = b.conv(x, np.ones((4, 3, 3, 3), "f"), strides=n(2), padding=[(n(0), n(1))] * 2, groups=n(1))
        x = b.pad(b.max_pool(x, [n(2), n(2)]), [(n(1), n(0))])
        x = b.reduce("sum", b.slice(b.transpose(x, map(n, (0, 2, 1, 3))), n(2), n(1), step=n(2)), n(1))
        return str(b.finish(b.unsqueeze(b.reshape(x, np.array([2, -1]) if n is not int else (2, -1)), n(0))))

    assert build(np.int64) == build(np.int32) == build(int)
