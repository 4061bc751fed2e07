"""Custom ops that write into their arguments, or that cannot run on the CPU."""

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close

import trtcore
from tests.support import labels
from tests.torch_frontend.models import Function
from trtcore import sdk

ROWS = trtcore.Dim("rows", max=8)
converters = sdk.ConverterRegistry()


@sdk.hookimpl
def trtcore_converters(frontend):
    return converters if frontend == "torch" else None


@pytest.fixture
def with_converters(install):
    install(custom_ops=f"from {__name__} import trtcore_converters")


@torch.library.custom_op("tests::relu_into", mutates_args=("out",))
def relu_into(out: Tensor, x: Tensor) -> None:
    out.copy_(x.relu())


@torch.library.custom_op("tests::scale_and_shift", mutates_args=("q", "k"))
def scale_and_shift(q: Tensor, k: Tensor | None, *, by: float = 2.0) -> None:
    q.mul_(by)
    if k is not None:
        k.add_(by)


@torch.library.custom_op("tests::add_to_each", mutates_args=("totals",))
def add_to_each(x: Tensor, totals: list[Tensor]) -> tuple[Tensor, Tensor]:
    for total in totals:
        total.add_(x)
    return totals[0] * 2, -x


@torch.library.custom_op("tests::cuda_scale", mutates_args=(), device_types="cuda")
def cuda_scale(x: Tensor, by: float = 2.0) -> Tensor:
    return x * by


@torch.library.custom_op("tests::cuda_accumulate", mutates_args=("total",), device_types="cuda")
def cuda_accumulate(total: Tensor, x: Tensor) -> Tensor:
    return -total.add_(x)


@torch.library.custom_op("tests::launch_scale", mutates_args=())
def launch_scale(x: Tensor) -> Tensor:
    if not x.is_cuda:
        raise ValueError("the kernel needs a GPU")
    return x * 2


add_to_each.register_fake(lambda x, totals: (torch.empty_like(x), torch.empty_like(x)))
cuda_scale.register_fake(lambda x, by=2.0: torch.empty_like(x))
cuda_accumulate.register_fake(lambda total, x: torch.empty_like(x))
launch_scale.register_fake(lambda x: torch.empty_like(x))

converters.register("tests.relu_into")(lambda b, out, x: b.activation("relu", x))
converters.register("tests.cuda_scale")(lambda b, x, by: b.multiply(x, by))
converters.register("tests.launch_scale")(lambda b, x: b.multiply(x, 2))
converters.register("tests.cuda_accumulate")(lambda b, total, x: (b.multiply(new := b.add(total, x), -1), new))


@converters.register("tests.scale_and_shift")
def _scale_and_shift(b, q, k, *, by):
    return b.multiply(q, by), None if k is None else b.add(k, by)


@converters.register("tests.add_to_each")
def _add_to_each(b, x, totals):
    new = [b.add(total, x) for total in totals]
    return b.multiply(new[0], 2), b.multiply(x, -1), new


def into_a_new_tensor(x):
    relu_into(out := torch.empty_like(x), x)
    return out


def with_results_and_a_list(x):
    totals = [x.sin(), x.cos()]
    return *add_to_each(x, totals), *totals


def into_views(make, views):
    def function(x):
        base = make(x)
        before = base * 1
        scale_and_shift(*views(base), by=3.0)
        return before, base

    return function


def heads(qkv):
    q, k, _ = qkv.split(4, -1)
    return q.view(-1, 4, 2, 2), k.view(-1, 2, 2)


def transposed(x):
    return x.permute(2, 0, 1) + 1


WRITES = {
    "new_tensor": into_a_new_tensor,
    "results_and_a_list": with_results_and_a_list,
    "optional_left_out": into_views(torch.sin, lambda y: (y, None)),
    "reshaped": into_views(torch.sin, lambda y: (y.view(-1, 12), None)),
    "slices": into_views(torch.sin, lambda y: (y[:, :1], y[:, 2:])),
    "heads_of_a_projection": into_views(torch.sin, heads),
    "interleaved": into_views(torch.sin, lambda y: (y[..., ::2], y[..., 1::2])),
    "last_row": into_views(torch.sin, lambda y: (y[-1], None)),
    "transposed_base": into_views(transposed, lambda y: (y[1], y[3:, :, ::2])),
    "transposed_base_reshaped": into_views(transposed, lambda y: (y.permute(1, 2, 0).view(-1), None)),
    "argument": lambda x: (scale_and_shift(x[:, 1], x[:, 2:]), x.sum(0))[1],
}


def assert_right(run, module, all_rows=(3, 1, 8)):
    for rows in all_rows:
        x = torch.randn(rows, 4, 12)
        twin = x.clone()
        assert_close(run(x), module(twin))
        assert_close(x, twin)


@pytest.mark.parametrize("name", WRITES)
def test_an_op_that_writes_converts(name, with_converters, place):
    module = Function(WRITES[name])
    model = trtcore.compile(module, (torch.randn(3, 4, 12),), dynamic=[{0: ROWS}])
    assert_right(place.run(model), module)


@pytest.mark.parametrize("name", WRITES)
def test_an_op_that_writes_falls_back(name):
    module = Function(WRITES[name])
    model = trtcore.compile(module, (torch.randn(3, 4, 12),), dynamic=[{0: ROWS}], fallback=True)
    assert_right(model.reference, module)


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_a_saved_program_with_an_op_that_writes(is_decomposed, with_converters, tmp_path):
    module = Function(WRITES["heads_of_a_projection"])
    program = torch.export.export(module, (torch.randn(3, 4, 12),))
    torch.export.save(program.run_decompositions() if is_decomposed else program, tmp_path / "model.pt2")
    assert_right(trtcore.compile(tmp_path / "model.pt2").reference, module, [3])


def test_a_write_into_a_reshape_needs_no_scatter(with_converters):
    graph = trtcore.convert(Function(WRITES["reshaped"]), (torch.randn(3, 4, 12),), dynamic=[{0: ROWS}])
    assert not [each for each in labels(graph) if "scatter" in each or "gather" in each]


def test_a_write_into_a_buffer_is_state(with_converters):
    class Doubling(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("factors", torch.ones(2, 12))

        def forward(self, x):
            scale_and_shift(self.factors[0], self.factors[1])
            return x * self.factors.sum(0)

    assert_right(trtcore.compile(Doubling(), (torch.randn(3, 4, 12),)).reference, Doubling(), [3, 3, 3])


@pytest.mark.parametrize("views", [lambda y: (y, y), lambda y: (y[:, :3], y[:, 2])])
def test_writes_that_overlap_are_refused_and_fall_back(views, with_converters):
    module, x = Function(into_views(torch.sin, views)), torch.randn(3, 4, 12)
    with pytest.raises(trtcore.UnsupportedOpError, match=r"(?s)scale_and_shift.*overlap"):
        trtcore.compile(module, (x,))
    assert_right(trtcore.compile(module, (x,), fallback=True).reference, module, [3])


def test_a_write_into_a_view_of_an_argument_with_gaps_is_refused(with_converters):
    program = torch.export.export(Function(WRITES["argument"]), (torch.randn(3, 4, 24)[..., ::2],))
    with pytest.raises(trtcore.UnsupportedOpError, match="not dense in memory"):
        trtcore.compile(program, fallback=True)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("None", "gives None to write into"),
        ("(x, x)", "must return the new values of out"),
        ("b.cast(x, sdk.DType.INT32)", "gives int32"),
        ("b.slice(x, 0, 0, 1)", "to write into"),
    ],
)
def test_a_converter_that_returns_something_else_is_refused(returned, message, install):
    install(
        mistaken="from trtcore import sdk\n"
        "converters = sdk.ConverterRegistry()\n"
        f"converters.register('tests.relu_into')(lambda b, out, x: {returned})\n"
        "trtcore_converters = sdk.hookimpl(lambda frontend: converters)\n"
    )
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        trtcore.compile(Function(into_a_new_tensor), (torch.randn(3, 4),), dynamic=[{0: ROWS}])


def accumulated(x):
    total = x * 3
    return cuda_accumulate(total, x) + 2 * total


@pytest.mark.parametrize(
    ("function", "factor"), [(cuda_scale, 2), (lambda x: cuda_scale(x, 5.0), 5), (launch_scale, 2), (accumulated, 4)]
)
def test_an_op_with_no_cpu_kernel_converts_down_to_size_one(function, factor, with_converters, place):
    x = torch.randn(3, 4, 12)
    model = trtcore.compile(Function(function), (x,), dynamic=[{0: ROWS}])
    assert_right(place.run(model), lambda x: x * factor)
    with pytest.raises((NotImplementedError, ValueError)):  # the op is left as it was
        function(x)


def test_size_one_is_still_checked_around_an_op_with_no_cpu_kernel(with_converters):
    module = Function(lambda x: cuda_scale(x) if x.shape[0] > 1 else cuda_scale(x, 3.0))
    with pytest.raises(trtcore.ConversionError, match="where rows is 1, the model gives other values"):
        trtcore.convert(module, (torch.randn(3, 4),), dynamic=[{0: ROWS}])


@pytest.mark.parametrize("remembers", [False, True])
def test_attributes_are_still_checked_around_an_op_with_no_cpu_kernel(remembers, with_converters):
    class Keeping(nn.Module):
        last = 0

        def forward(self, x):
            self.last = cuda_scale(x) + self.last * remembers
            return self.last

    if remembers:
        with pytest.raises(trtcore.ConversionError, match="depend on earlier calls"):
            trtcore.convert(Keeping(), (torch.randn(3, 4, 12),))
    else:
        assert_right(trtcore.compile(Keeping(), (torch.randn(3, 4, 12),)).reference, lambda x: x * 2, [3])


def test_the_backend_converts_an_op_that_writes(with_converters):
    module = Function(WRITES["heads_of_a_projection"])
    assert_right(torch.compile(module, backend="trtcore", options={"reference": True}, fullgraph=True), module, [3])
