import copy
import dataclasses
import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import labels
from tests.torch_frontend.models import Function
from trtcore import ConversionError, Dim, Input, InputError

ROWS = Dim("rows", min=1, max=8)


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()


def exported(module, x, **limits):
    return torch.export.export(module, (x,), dynamic_shapes=({0: torch.export.Dim("batch", **limits)},))


@pytest.mark.parametrize(
    "compile_from",
    [
        lambda module, x: trtcore.compile(module, (x,), dynamic={"input": {0: ROWS}}),
        lambda module, x: trtcore.compile(module, x[:1], dynamic={0: {-4: ROWS}}),
        lambda module, x: trtcore.compile(module, (x.numpy(),), dynamic=[[ROWS, None, None, None]]),
        lambda module, x: trtcore.compile(module, [Input((ROWS, 3, 6, 6), torch.float32)]),
        lambda module, x: trtcore.compile(module, (x,), dynamic=({0: torch.export.Dim("n", min=1, max=8)},)),
        lambda module, x: trtcore.compile(torch.fx.symbolic_trace(module), (x,), dynamic=({0: ROWS},)),
        lambda module, x: trtcore.compile(exported(module, x, min=1, max=8)),
        lambda module, x: trtcore.compile(exported(module, x, min=1, max=8), (x,)),
        lambda module, x: trtcore.compile(exported(module, x), dynamic={"input": {0: ROWS}}),
        lambda module, x: trtcore.compile(exported(module, x, max=64), [Input((ROWS, 3, 6, 6))]),
        lambda module, x: trtcore.compile(trtcore.convert(module, (x,), dynamic=({0: ROWS},))),
    ],
)
def test_every_way_to_give_a_source_and_a_range(compile_from):
    module = small_cnn()
    model = compile_from(module, torch.randn(2, 3, 6, 6))
    for rows in (1, 8):
        x = torch.randn(rows, 3, 6, 6)
        assert_close(model.reference(x), module(x))
    assert isinstance(model.reference(x.numpy()), np.ndarray)
    with pytest.raises(InputError, match=r"in 1\.\.8"):
        model.reference(torch.randn(9, 3, 6, 6))


def test_composites_stay_whole():
    module = nn.Sequential(nn.TransformerEncoderLayer(16, 2, 8, activation="gelu"), nn.RMSNorm(16), nn.GroupNorm(1, 2))
    found = set(labels(trtcore.convert(module.eval(), (torch.randn(3, 2, 16),))))
    assert {"attention", "linear", "layer_norm", "gelu_erf", "rms_norm", "group_norm"} <= found
    assert not {"softmax", "matmul", "erf"} & found


@dataclasses.dataclass
class Result:
    value: torch.Tensor
    extras: tuple


class Nested(nn.Module):
    def forward(self, batch, negate, unused=None, *, scale=1.0):
        value = (batch["pair"][0] - batch["pair"][1]) * scale
        return Result(-value if negate else value, (value.shape[0] * 2, None, "tag", [batch["pair"][0]]))


def test_structures_frozen_values_and_sizes():
    x = torch.randn(3, 2)
    dynamic = {"batch": {"pair": [{0: ROWS}, {0: ROWS}]}}
    model = trtcore.compile(Nested(), ({"pair": [x, x]}, True), kwargs={"scale": 0.5}, dynamic=dynamic)
    a, b = torch.randn(5, 2), torch.randn(5, 2)
    result = model.reference(negate=True, scale=0.5, batch={"pair": [a, b]})
    assert_close(result.value, (b - a) / 2)
    assert result.extras[:3] == (10, None, "tag")
    assert trtcore.verify(model, Nested(), ({"pair": [a, b]}, True), kwargs={"scale": 0.5}).ok
    with pytest.raises(InputError, match="negate was True at conversion"):
        model.reference({"pair": [a, b]}, False, scale=0.5)
    with pytest.raises(InputError, match=r"batch\.pair must be a list with entries \[0, 1\]"):
        model.reference({"pair": [a]}, True, scale=0.5)


def test_an_exported_program_with_keywords_and_nesting():
    class Scaled(nn.Module):
        def forward(self, parts, flag, *, gain):
            return {"y": parts["a"] * gain + parts["b"], "n": parts["a"].shape[0], "flag": flag}

    def arguments(rows):
        return ({"b": torch.randn(2), "a": torch.randn(rows, 2)}, True), {"gain": torch.randn(rows, 1)}

    rows = {0: 2 * torch.export.Dim("half", min=1, max=4)}
    program = torch.export.export(Scaled(), *arguments(4), dynamic_shapes=({"b": None, "a": rows}, None, rows))
    model, (args, kwargs) = trtcore.compile(program), arguments(6)
    assert_close(model.reference(*args, **kwargs), Scaled()(*args, **kwargs))
    assert trtcore.verify(model, program, (*args, kwargs["gain"])).ok
    with pytest.raises(InputError, match="axis 0 does not fit"):
        model.reference(*arguments(5)[0], **arguments(5)[1])
    with pytest.raises(ConversionError, match="'flag' is not what it was at export"):
        trtcore.compile(program, (args[0], False))


def test_steps_and_derived_dims():
    module, half = (
        Function(lambda x: F.interpolate(F.avg_pool1d(x, 2), scale_factor=2.0) + x),
        torch.export.Dim("half", min=2, max=8),
    )
    for mark in (Dim("length", 4, max=16, multiple_of=2), 2 * half):
        graph = trtcore.convert(module, (torch.randn(1, 1, 8),), dynamic=[{2: mark}])
        assert graph.guards == ()
        x = torch.randn(1, 1, 14)
        assert_close(torch.from_numpy(trtcore.evaluate(graph, x)[0]), module(x))


def test_bfloat16_models():
    module, x = nn.Linear(8, 4).bfloat16(), torch.randn(2, 8).bfloat16()
    assert trtcore.verify(trtcore.compile(module, (x,)), module, (x,)).ok


def test_converting_changes_nothing_and_later_training_changes_no_model():
    module, x = nn.Linear(4, 2), torch.randn(2, 4)
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    model = trtcore.compile(module, [Input((ROWS, 4))])
    assert module.training
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.is_grad_enabled()
    assert torch.backends.mha.get_fastpath_enabled()
    assert_close(module.state_dict(), before.state_dict())
    nn.init.zeros_(module.weight)
    assert_close(model.reference(x), before(x))
    assert not trtcore.verify(model, module, (x,)).ok


@torch.library.custom_op("tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mystery.register_fake(torch.empty_like)


class Exotic(nn.Module):
    def forward(self, x):
        spectrum = torch.digamma(x).abs()
        first = torch.lgamma(spectrum + 1)
        second = torch.lgamma(first)
        return mystery(second).relu()


def test_one_error_names_every_unsupported_op_with_its_lines():
    module, x = nn.Sequential(nn.Identity(), Exotic()), torch.randn(2, 8)
    with pytest.raises(trtcore.UnsupportedOpError) as refusal:
        trtcore.compile(module, (x,), dynamic=[{0: ROWS}])
    counts = [(op.name, op.count) for op in refusal.value.ops]
    assert counts == [("aten.digamma.default", 1), ("aten.lgamma.default", 2), ("tests.mystery.default", 1)]
    lines, first = inspect.getsourcelines(Exotic.forward)
    for number, code in enumerate(lines[1:], first + 1):
        assert f"{__file__}:{number} in 1: {code.strip()}" in str(refusal.value)
    with pytest.raises(trtcore.UnsupportedOpError):
        trtcore.evaluate(trtcore.convert(module, (x,)), x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * 2 if x.shape[0] > 1 else x * 3, "where rows is 1, the model gives other values"),
        (lambda x: x[0] if x.shape[0] == 1 else x, "where rows is 1, the model gives shapes"),
        (lambda x: x * 2 if x.shape[0] > 2 else x * 3, r"assuming args_0\.shape\[0\] > 2, which does not hold"),
        (lambda x: x.view(12), "the model fixes it at 4"),
        (lambda x: x if x.sum() > 0 else -x, r"cannot trace Function at .*test_sources\.py"),
        (lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.5), r"call \.eval\(\)"),
        (lambda x: x + torch.poisson(x), "aten.poisson"),
        (lambda x: x[x > 0].lgamma().sum() + x.digamma() * x.max().item(), "2 unsupported ops"),
        (lambda x: torch.nn.functional.pad(x, (x.argmax().item(), 0)), "comes from data"),
        (lambda x: x.to(torch.int16), "int16 is not supported"),
        (lambda x: torch.native_layer_norm(x, [3], None, None, 1e-5)[1], "result 1 is used"),
        (lambda x: {x}, "a set cannot be an argument or a result"),
        (lambda x: None, "returns no tensor"),
    ],
)
def test_what_would_be_wrong_is_refused(function, message):
    with pytest.raises(ConversionError, match=message):
        trtcore.compile(Function(function), (torch.randn(4, 3),), dynamic=[{0: ROWS}])


@pytest.mark.parametrize(
    ("function", "refused_rows"),
    [
        (lambda x: x * 2 if x.shape[0] % 2 == 0 else x * 3, 3),
        (lambda x: x * 2 if x.shape[0] != 5 else x, 5),
        (lambda x: x.squeeze(), 1),
    ],
)
def test_a_size_that_takes_another_path_is_refused_at_the_call(function, refused_rows):
    model, x = trtcore.compile(Function(function), (torch.randn(4, 3),), dynamic=[{0: ROWS}]), torch.randn(6, 3)
    assert_close(model.reference(x), function(x))
    with pytest.raises(InputError, match="cannot take input 'args_0'"):
        model.reference(x[:refused_rows])


def test_a_model_in_training_mode_is_refused():
    with pytest.raises(ConversionError, match=r"changes 1\.running_mean.*Call \.eval\(\)"):
        trtcore.compile(small_cnn().train(), (torch.randn(2, 3, 6, 6),))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"args": ()}, "do not fit Linear"),
        ({"args": {"input": torch.zeros(2, 4)}}, "keywords go in `kwargs=`"),
        ({"args": (torch.zeros(2, 5),)}, "cannot trace Linear"),
        ({"dynamic": {"x": {0: ROWS}}}, r"names \['x'\], but the arguments there are \['input'\]"),
        ({"dynamic": {"input": {2: ROWS}}}, "which has 2 axes"),
        ({"dynamic": {"input": ROWS}}, "a dict of axes"),
        ({"dynamic": {"input": {0: "batch"}}}, "trtcore.Dim or a torch.export.Dim"),
        ({"dynamic": {"input": {0: Dim("n", 3, max=5)}}}, r"size 2 on axis 0, but n is in 3\.\.5"),
        ({"dynamic": {"input": {0: ROWS, 1: ROWS}}}, "size 4 on axis 1, which is not rows"),
        ({"dynamic": {"input": {0: ROWS, 1: Dim("rows", max=4)}}}, "'rows' is used for both"),
        ({"dynamic": {"input": {0: torch.export.Dim.DYNAMIC}}}, "no upper limit"),
    ],
)
def test_bad_examples_and_ranges_are_refused(arguments, message):
    with pytest.raises(ConversionError, match=message):
        trtcore.compile(nn.Linear(4, 2), **{"args": (torch.zeros(2, 4),), **arguments})
