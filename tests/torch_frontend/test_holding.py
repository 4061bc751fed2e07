import pytest
import torch

import trtcore
from tests.support import EXACT_FLOAT32
from trtcore import BuildOptions, Dim, FileError, InputError
from trtcore.runtime.dispatch import HOT_CALLS


def layer(x, weight, bias):
    return torch.nn.functional.linear(x, weight, bias).relu(), weight


def example(device, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape).to(device, dtype) for shape in ((256, 32), (48, 32), (48,))]


@pytest.mark.parametrize(
    ("dtype", "options", "tolerance"),
    [(torch.float32, EXACT_FLOAT32, 1e-4), (torch.float16, BuildOptions(kernels=True), 2e-2)],
)
def test_each_call_reads_what_the_tensors_hold(place, dtype, options, tolerance):
    x, weight, bias = example(place.device, dtype)
    model = trtcore.compile(layer, (x, weight, bias), dynamic={"x": {0: Dim("rows", max=512)}}, options=options)
    held = trtcore.holding(model, weight, bias)
    assert [port.name for port in held.interface.signature.inputs] == ["x"]
    for rows in 256, 256, 256, 3, 256:
        weight.normal_()
        bias.normal_()
        torch.testing.assert_close(place.run(held)(x[:rows]), layer(x[:rows], weight, bias), rtol=0, atol=tolerance)
    torch.testing.assert_close(place.run(model)(x, -weight, bias), layer(x, -weight, bias), rtol=0, atol=tolerance)


@pytest.mark.gpu
def test_static_engines_and_bound_calls_read_them_too():
    x, weight, bias = example("cuda")
    options = BuildOptions(tf32=False, specialise=[{"rows": 256}])
    model = trtcore.compile(layer, (x, weight, bias), dynamic={"x": {0: Dim("rows", max=512)}}, options=options)
    held = trtcore.holding(model, weight, bias)
    for _ in range(HOT_CALLS):
        held(x[:5])
    held.wait_for_builds()
    assert held.specialised_shapes == [((256, 32),), ((5, 32),)]
    bound = held.bind(x)
    weight.normal_()
    expected = [layer(x, weight, bias), layer(x[:5], weight, bias), layer(x, weight, bias)]
    torch.testing.assert_close([held(x), held(x[:5]), bound()], expected, rtol=0, atol=1e-4)
    with pytest.raises(InputError, match="contiguous"):
        trtcore.holding(model, weight.T.contiguous().T, bias)
    with pytest.raises(InputError, match="runs only there"):
        held.device = None


def test_a_model_of_several_steps_holds_tensors(place):
    def pruned(x, weight, bias):
        return torch.nn.functional.linear(x, weight, bias).abs().lgamma().neg()

    x, weight, bias = example(place.device)
    model = trtcore.compile(pruned, (x, weight, bias), fallback=True, options=EXACT_FLOAT32)
    held = trtcore.holding(model, weight, bias)
    bias.add_(50)
    torch.testing.assert_close(place.run(held)(x), pruned(x, weight, bias), rtol=1e-4, atol=1e-4)


def test_what_cannot_be_held_is_refused(tmp_path):
    x, weight, bias = example("cpu")
    model = trtcore.compile(layer, (x, weight, bias), dynamic={"x": {0: Dim("rows", max=512)}})
    for tensors, message in (
        ((weight,), r"'bias' must be float32\[48\]"),
        ((bias.half(),), "but is float16"),
        ((x, weight, bias), "static shapes"),
        ((x, x, weight, bias), "last 4 arguments"),
        (([1.0],), "must be a tensor"),
    ):
        with pytest.raises(InputError, match=message):
            trtcore.holding(model, *tensors)
    with pytest.raises(InputError, match="changes its arguments"):
        trtcore.holding(trtcore.compile(lambda x, y: torch.mul(x.add_(y), 2), (bias.clone(), bias)), bias)
    with pytest.raises(FileError, match="save the one that it was made from"):
        trtcore.holding(model, bias).save(tmp_path / "held.trtc")
