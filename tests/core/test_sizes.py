import numpy as np
import pytest
import typer

import trtcore
from tests.support import assert_same, graph_of, labels, normal
from trtcore import Dim, Input
from trtcore.cli.shapes import parse_inputs
from trtcore.ir import resolve

PAST, NEW = Dim("past", min=0, max=512), Dim("new", max=64)


def masked(b, past, new, mask):
    return b.multiply(b.concat([past, new]), mask)


def test_dims_compute_with_dims_and_integers():
    values = {"past": 5, "new": 3}
    sizes = [PAST + NEW, 1 + PAST, PAST + NEW + NEW, 2 * NEW - 1, PAST * NEW, 70 - NEW]
    assert [resolve(size, values) for size in sizes] == [8, 6, 11, 5, 15, 67]
    with pytest.raises(TypeError, match="integers"):
        PAST + 0.5
    with pytest.raises(trtcore.ConversionError, match="0 or more"):
        Dim("n", min=-1)


@pytest.mark.parametrize("dim", [PAST, Dim("n", 0, max=1), Dim("n", 0), Dim("n", 0, max=64, multiple_of=32)])
def test_a_default_optimum_is_not_empty(dim):
    assert dim.optimum > 0
    assert dim.allows(dim.optimum)


def test_a_mask_of_past_plus_new_is_built_saved_and_checked(tmp_path):
    trtcore.compile(graph_of(masked, past=(PAST,), new=(NEW,), mask=(PAST + NEW,))).save(tmp_path / "model.trtc")
    model = trtcore.load(tmp_path / "model.trtc")
    for past, new in ((0, 1), (0, 64), (512, 64)):
        arrays = normal(past), normal(new), normal(past + new, seed=1)
        assert_same(model.reference(*arrays), np.concatenate(arrays[:2]) * arrays[2])
    with pytest.raises(trtcore.InputError, match=r"'mask'.*must be 3"):
        model.reference(normal(0), normal(3), normal(4))


def test_a_dim_follows_from_a_sum():
    graph = graph_of(lambda b, mask, new: b.add(b.slice(mask, 0, PAST.size), new), mask=(PAST + NEW,), new=(NEW,))
    model = trtcore.compile(graph)
    for past in (0, 7):
        mask, new = normal(past + 3), normal(3, seed=1)
        assert_same(model.reference(mask, new), mask[past:] + new)
    with pytest.raises(trtcore.InputError, match=r"past in 0\.\.512"):
        model.reference(normal(2), normal(3))


@pytest.mark.parametrize(
    ("past", "new", "total"),
    [
        (Dim("p", max=63), Dim("s", max=32), Dim("t", min=2, max=64)),
        (Dim("p", min=0, max=100_000), Dim("s", max=100_000), Dim("t", max=40)),
        (Dim("p", max=8192), Dim("s", max=2048), Dim("t", min=9000, max=10_000, multiple_of=128)),
        (Dim("p", max=500), Dim("s", opt=7, max=64), Dim("t", opt=300, max=512)),
    ],
)
def test_default_optima_satisfy_the_guards(past, new, total):
    model = trtcore.compile(graph_of(masked, past=(past,), new=(new,), mask=(total,)))
    optimum = model.interface.optimum
    assert optimum["p"] + optimum["s"] == optimum["t"]
    for dim in (past, new, total):
        assert dim.allows(optimum[dim.name])
        assert optimum[dim.name] == dim.opt or (dim.opt is None and optimum[dim.name] > 0)


def test_default_optima_are_divisible_where_they_must_be():
    def windows(b, x, y):
        return b.reshape(x, (-1, 7)), b.reshape(y, (-1, 96))

    optimum = graph_of(windows, x=(Dim("h", max=900),), y=(Dim("w", max=999),)).interface.optimum
    assert (optimum["h"] % 7, optimum["w"] % 96) == (0, 0)


def test_given_optima_that_break_a_guard_are_refused():
    past, new, total = (Dim(name, opt=4, max=9) for name in "pst")
    with pytest.raises(trtcore.ConversionError, match="optimum sizes"):
        trtcore.compile(graph_of(masked, past=(past,), new=(new,), mask=(total,)))


def test_the_maximum_of_nothing_is_refused_at_the_call():
    model = trtcore.compile(graph_of(lambda b, x: b.reduce("max", x), x=(PAST,)))
    assert model.reference(np.float32([2, 5])) == 5
    with pytest.raises(trtcore.InputError, match="max of no elements"):
        model.reference(normal(0))


def test_no_size_is_divided_by_an_empty_one():
    assert resolve(NEW.size // PAST.size, {"past": 0, "new": 6}) == 6


@pytest.mark.parametrize(("rows", "is_chosen"), [(PAST, False), (NEW, True)])
def test_only_a_result_that_outlives_its_operand_costs_a_choice(rows, is_chosen):
    model = trtcore.compile(graph_of(lambda b, x: b.reduce("sum", x, 1), x=(rows, PAST)))
    assert ("where" in labels(model.graph)) == is_chosen


def test_the_command_line_names_dims_and_adds_them():
    specs = ["mask:1x[past+new]:int64", "cache:2x[past=0..512]x8", "x:[new=1..64]x[extra=0..2..4+1]x0..9"]
    assert parse_inputs(specs, {}) == {
        "mask": Input((1, PAST + NEW), "int64"),
        "cache": Input((2, PAST, 8)),
        "x": Input((NEW, Dim("extra", 0, 2, 4) + 1, Dim("x_2", 0, max=9))),
    }
    assert parse_inputs([], {"--minShapes": "x:0", "--maxShapes": "x:4"}) == {"x": Input((Dim("x_0", 0, max=4),))}


@pytest.mark.parametrize(
    ("specs", "message"),
    [(["x:[a+b=1..4]"], "'a' has no range"), (["x:[a=1..4]", "y:[a=1..5]"], "both"), (["x:[a=1..4+]"], "NAME:SHAPE")],
)
def test_bad_names_on_the_command_line_are_refused(specs, message):
    with pytest.raises(typer.BadParameter, match=message):
        parse_inputs(specs, {})
