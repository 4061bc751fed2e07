import copy
import inspect
import json
import pickle
import threading
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import trtcore
import trtcore_torch
from tests.torch_frontend import accelerating
from tests.torch_frontend.accelerating import assert_close, original, quietly
from trtcore import ConversionError, Dim
from trtcore_torch.acceleration import building
from trtcore_torch.acceleration.sites import MOST_BUILDS

builds, fast, seeded = accelerating.builds, accelerating.fast, accelerating.seeded_with_no_gradients


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.settings = nn.Linear(16, 16), nn.Linear(16, 3), SimpleNamespace(gain=1.0)

    def forward(self, x, negate=False):
        y = self.second(self.first(x.float()).relu()) * self.settings.gain
        return -y if negate else y


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.scaling = base, {"one": 0.5}
        self.down, self.up = nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x)) * self.scaling["one"]


@pytest.fixture
def net(place):
    return Net().eval().to(place.device)


@pytest.fixture
def rows(place):
    return lambda count: torch.randn(count, 16, device=place.device)


@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_repeated_to_or_eval_is_skipped_until_the_module_changes(fast, net, rows, place, monkeypatch):
    walks = []
    for name in ("train", "_apply"):
        plain = getattr(nn.Module, name)
        monkeypatch.setattr(nn.Linear, name, lambda self, x, plain=plain: walks.append(self) or plain(self, x))
    outer, x = nn.Sequential(net), rows(2)
    fast(net, lambda: net(x))

    def layers_walked(dtype=None):
        walks.clear()
        assert_close(outer.to(place.device, dtype).eval()(x), original(net, x))
        return len(walks)

    assert [layers_walked() for _ in range(4)][2:] == [0, 0]
    net.first.train(True)
    assert layers_walked() == 4
    assert not net.first.training
    assert [layers_walked(torch.float32) for _ in range(3)][-1] == 0
    net.second.weight.data = net.second.weight.data.double()
    layers_walked(torch.float32)
    assert net.second.weight.dtype == torch.float32
    assert outer.train().half()[0].first.training
    assert net.first.weight.dtype == torch.float16


def test_axes_that_varied_are_dynamic_and_the_module_stays_what_it_was(fast, net, rows, capsys):
    names, signature = list(net.state_dict()), inspect.signature(net.forward)
    handle = fast(net, lambda: [net(rows(2)), net(rows(3))])
    assert "compiling Net" in capsys.readouterr().err
    assert (handle.engine_calls, handle.eager_calls) == (0, 0)
    with quietly():
        for x in rows(1), rows(11):
            assert_close(net(x=x), original(net, x))
    assert_close(pickle.loads(pickle.dumps(net))(x), original(net, x))
    assert (handle.engine_calls, handle.eager_calls) == (2, 0)
    assert (type(net), list(net.state_dict()), inspect.signature(net.forward)) == (Net, names, signature)
    assert "x: float32[x_0, 16]; x_0 in 1..16; error " in str(handle)
    with pytest.raises(ConversionError, match="accelerated already"):
        fast(net, lambda: net(x))
    handle.restore()
    net(x)
    assert handle.engine_calls == 2
    assert not any(callable(item) for each in net.modules() for item in vars(each).values())


def test_a_call_that_fits_no_engine_gets_one_with_one_warning(fast, net, rows):
    handle = fast(net, lambda: net(rows(2)))
    for x, kwargs in (rows(5), {}), (rows(2).half(), {}), (rows(2), {"negate": True}), (rows(2)[0], {}):
        with pytest.warns(UserWarning, match="no engine fits") as caught:
            results = net(x, **kwargs), net(x, **kwargs)
        assert len(caught) == 1
        assert_close(results, (original(net, x, **kwargs),) * 2)
    with quietly():
        net(rows(7))  # the axis has varied by now
    assert (handle.engine_calls, handle.eager_calls) == (9, 0)


def test_what_no_engine_can_do_runs_the_original_with_one_warning(fast, net, rows, place):
    handle, x = fast(net, lambda: net(rows(2))), rows(2)
    with pytest.warns(UserWarning, match="a set cannot be an argument") as caught:
        assert_close([net(x, {1}), net(x, {2})], [original(net, x, True)] * 2)
    with pytest.warns(UserWarning, match="autocast"), torch.autocast(place.device):
        assert_close(net(x), original(net, x))
    assert (len(caught), handle.engine_calls, handle.eager_calls) == (1, 0, 3)
    with pytest.warns(UserWarning, match="no engine fits"), pytest.raises(RuntimeError, match="cannot be multiplied"):
        net(x[:, :5])


@pytest.mark.filterwarnings("ignore:trtcore")
def test_builds_are_limited(fast, net, rows, builds):
    handle, x = fast(net, lambda: net(rows(2), 0)), rows(2)
    for flag in range(MOST_BUILDS + 2):
        assert_close(net(x, flag), original(net, x, flag))
    assert (len(builds), handle.eager_calls) == (MOST_BUILDS, 2)


CHANGES = {
    "in place": lambda net: net.first.weight.mul_(2),
    "through data": lambda net: net.second.bias.data[1].add_(1),
    "new data": lambda net: setattr(net.second.bias, "data", net.second.bias + 1),
    "new parameter": lambda net: setattr(net.second, "bias", nn.Parameter(net.second.bias + 1)),
    "state dict": lambda net: net.load_state_dict(Net().state_dict()),
    "new layer": lambda net: setattr(net, "first", Adapted(net.first).to(net.second.bias.device)),
    "setting": lambda net: setattr(net.settings, "gain", net.settings.gain + 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_followed(fast, net, rows, name, builds):
    handle, x = fast(net, lambda: net(rows(2))), rows(2)
    before, needs_a_build = net(x), name == "setting"
    CHANGES[name](net)
    with pytest.warns(UserWarning, match="changed") if needs_a_build else quietly():
        assert_close(net(x), original(net, x))
    assert not torch.allclose(net(x), before)
    assert (handle.engine_calls, handle.eager_calls, len(builds)) == (3, 0, 1 + needs_a_build)


def test_what_changes_no_value_needs_no_build(fast, net, rows, builds, place):
    fast(net, lambda: net(rows(2)))
    net.to(place.device).eval().load_state_dict(copy.deepcopy(net.state_dict()))
    net.first.weight = nn.Parameter(net.first.weight.clone())
    with quietly(), torch.inference_mode():
        net(rows(2))
    assert len(builds) == 1


@pytest.mark.filterwarnings("ignore:trtcore")
def test_an_adapter_is_swapped_and_scaled_with_no_build(fast, net, rows, builds, place):
    net.first, x = Adapted(net.first).to(place.device), rows(2)
    handle = fast(net, lambda: net(x))
    for _ in range(2):
        net.first.up.weight.data.normal_()
        assert_close(net(x), original(net, x))
    assert len(builds) == 1
    for net.first.scaling["one"] in 0.25, 2.0, 0.0:
        assert_close(net(x), original(net, x))
    assert (len(builds), handle.eager_calls) == (1, 0)


@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_weight_that_is_tied_to_an_adapter_s_is_followed(fast, net, rows, place):
    net.first, x = Adapted(Adapted(net.first)).to(place.device), rows(2)
    net.first.base.up.weight = net.first.up.weight
    net.first.base.down.weight = net.first.down.weight
    fast(net, lambda: net(x))
    for _ in range(2):
        net.first.up.weight.data.normal_()
        assert_close(net(x), original(net, x))


def test_weights_that_change_during_the_recording_need_no_build_later(fast, net, rows, builds):
    x = rows(2)
    fast(net, lambda: [net(x), net.first.weight.data.add_(0.1), net(x)])
    net.first.weight.data.normal_()
    assert_close(net(x), original(net, x))
    assert len(builds) == 1


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_refittable_engine_is_refitted(builds, monkeypatch):
    monkeypatch.setattr(building, "_seconds", lambda run, call: 1.0)
    net, x = Net().eval().cuda(), torch.randn(2, 16, device="cuda")
    handle = trtcore_torch.accelerate(net, lambda: net(x), options=trtcore.BuildOptions(refittable=True))
    net.first.weight.data.normal_()
    torch.testing.assert_close(net(x), original(net, x), rtol=1e-2, atol=1e-2)
    assert (len(builds), handle.engine_calls) == (1, 1)


@pytest.mark.gpu
def test_a_slower_engine_is_dropped():
    module, x = nn.Flatten(), torch.randn(64, 512, 512, device="cuda")  # a view in torch, and a copy in an engine
    with pytest.warns(UserWarning, match="its engine is slower"):
        trtcore_torch.accelerate(module, lambda: module(x))


def test_a_forward_that_another_library_has_set_is_kept(fast, net, rows, builds):
    own = net.forward
    wrapper = net.forward = lambda x: own(x) + 1
    handle, x = fast(net, lambda: net(rows(2))), rows(2)
    assert_close(net(x), own(x) + 1)
    handle.restore()
    assert (net.forward, handle.engine_calls, len(builds)) == (wrapper, 1, 1)


def test_a_hook_is_still_called(fast, net, rows):
    handle, seen = fast(net, lambda: net(rows(2))), []
    hook = net.first.register_forward_hook(lambda module, args, result: seen.append(result))
    with pytest.warns(UserWarning, match="changed"):
        net(rows(2))
    assert [each.shape for each in seen] == [(2, 16)]
    assert "first has a hook" in str(handle)
    hook.remove()


def test_gradients_are_those_of_the_original(fast, net, rows):
    twin, x = copy.deepcopy(net), rows(2).requires_grad_()
    with torch.enable_grad():
        handle = fast(net, lambda: net(x))
        ours, theirs = (torch.autograd.grad((m(x) * m(x * 2)).sum(), [x, *m.parameters()]) for m in (net, twin))
        assert_close(ours, theirs)
        with pytest.warns(UserWarning, match="being trained"):
            net.train()(x)
    assert (handle.engine_calls, handle.eager_calls) == (2, 1)


class Around(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.net, self.step = Net(), step
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        return self.step(self, x, self.net(x))


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda self, x, y: y if y.sum() > 0 else -y, "Python reads the values"),
        (lambda self, x, y: y.abs().lgamma(), "lgamma"),
        (lambda self, x, y: y + torch.randn_like(y), "draws random numbers"),
        (lambda self, x, y: y + self.count.add_(1), "writes to a buffer"),
        (lambda self, x, y: y + x.mul_(2)[:, :3], "writes to a buffer or an argument"),
        (lambda self, x, y: setattr(self, "last", y) or y * 2, "assigns last"),
    ],
)
def test_a_module_that_does_not_convert_is_searched_inside(fast, rows, place, step, reason):
    module, x = Around(step).eval().to(place.device), rows(2)
    twin = copy.deepcopy(module)
    twin(x.clone())
    handle = fast(module, lambda: module(x.clone()))
    results = []
    for each in module, twin:
        torch.manual_seed(0)
        results.append(each(x.clone()))
    assert_close(*results)
    assert handle.engine_calls == 1
    assert reason in str(handle).partition("Around: left in torch: ")[2]


class Pipeline:
    """It holds modules, and calls a method of one with a generator that goes unused."""

    class Codec(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def decode(self, z, generator=None, dtype=torch.float32):
            return {"image": self.net(z).to(dtype)}

    def __init__(self, device):
        torch.manual_seed(0)
        self.parts, self.codec = {"steps": [nn.Linear(16, 16).to(device)]}, self.Codec().to(device)

    def __call__(self, x):
        return self.codec.decode(self.parts["steps"][0](x), generator=torch.Generator(), dtype=torch.float16)["image"]


def test_a_saved_handle_is_applied_with_no_build(fast, rows, place, builds, tmp_path):
    first, second, third, fourth = (Pipeline(place.device) for _ in range(4))
    x, settings = rows(4), {"reference": place.device == "cpu"}
    expected = first(x)
    fast(first, lambda: [first(rows(2)), first(rows(3))]).save(tmp_path)
    handle = trtcore_torch.load_accelerated(second, tmp_path, **settings)
    with quietly():
        torch.testing.assert_close(second(x), expected)
    assert (len(builds), handle.engine_calls) == (2, 2)
    assert {line.partition(":")[0] for line in str(handle).splitlines()} == {
        "codec.decode",
        "parts.steps.0",
        "  engine",
    }

    third.codec.net.second.bias.add_(1)
    trtcore_torch.load_accelerated(third, tmp_path, **settings)
    with quietly():
        torch.testing.assert_close(third(x), expected + 1, atol=1e-2, rtol=0)
    assert len(builds) == 2

    fourth.codec.net.settings.gain = 2.0
    trtcore_torch.load_accelerated(fourth, tmp_path, **settings)
    with pytest.warns(UserWarning, match="net.settings.gain changed"):
        torch.testing.assert_close(fourth(x), expected * 2, atol=1e-2, rtol=0)

    with pytest.raises(trtcore.FileError, match="which the target does not have"):
        trtcore_torch.load_accelerated(Net(), tmp_path, **settings)
    for text in "{", json.dumps({"format": 1}), json.dumps({"format": 3}):
        (tmp_path / "accelerated.json").write_text(text)
        with pytest.raises(trtcore.FileError):
            trtcore_torch.load_accelerated(Pipeline(place.device), tmp_path, **settings)


@pytest.mark.parametrize(
    "dynamic", [{"x": {0: Dim("n", max=99)}}, {"Net": {"x": {0: Dim("n", max=99)}}}, [{-2: Dim("n", max=99)}]]
)
def test_dynamic_overrides(fast, net, rows, dynamic):
    handle = fast(net, lambda: net(rows(2)), dynamic=dynamic)
    with quietly():
        net(rows(99))
    assert "n in 1..99" in str(handle)


def test_a_range_is_narrowed_to_what_the_model_takes(fast, place):
    class Placed(nn.Embedding):
        def forward(self, ids):
            if ids.shape[0] > 20:
                raise ValueError("too long")
            return super().forward(ids) + self.weight[: ids.shape[0]]

    module, ids = Placed(30, 4).to(place.device), torch.arange(20, device=place.device)
    handle = fast(module, lambda: [module(ids[:3]), module(ids[:5])])
    assert_close(module(ids), module.weight[:20] * 2)
    assert "ids_0 in 1..20" in str(handle)


def test_a_range_that_cannot_be_built_gives_static_engines(fast, net, rows):
    handle = fast(net, lambda: [net(rows(2)), net(rows(3))], dynamic={"x": {1: Dim("width", max=32)}})
    with quietly():
        assert_close(net(x := rows(3)), original(net, x))
    assert str(handle).count("static, since axis 1 of input 'x' is marked dynamic, but the model fixes it") == 2


def test_a_method_whose_usual_calls_do_not_convert_is_searched_inside(fast, rows, place):
    class Stepper(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def forward(self, x, history=None):
            (history if history is not None else []).append(y := self.net(x))
            return y

    module, history = Stepper().to(place.device), []
    handle = fast(module, lambda: [module(rows(2)), module(rows(2), []), module(rows(2), [])])
    assert module(rows(2), history) is history[0]
    assert (handle.engine_calls, handle.eager_calls) == (1, 0)


@pytest.mark.parametrize("drops_one", [False, True])
def test_a_method_that_fills_a_dict_and_returns_it_fills_the_callers(fast, rows, place, drops_one):
    class Stage(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def forward(self, features):
            features["y"], features["x"] = self.net(features["x"]), features["x"] * 2
            if drops_one:
                del features["kept"]
            return features

    module, x, kept = Stage().eval().to(place.device), rows(2), rows(1)
    handle, given = fast(module, lambda: module({"x": rows(2), "kept": rows(1)})), {"x": x, "kept": kept}
    with torch.enable_grad():
        assert module(given) is given
        expected = original(module, {"x": x, "kept": kept})
        assert list(given) == list(expected)
        assert_close(given, expected)
        assert_close(torch.autograd.grad(given["y"].sum(), module.net.second.bias)[0], x.new_full((3,), 2))
    assert drops_one or given["kept"] is kept
    assert handle.engine_calls == 1
    assert ("changes a container" in str(handle)) == drops_one


def test_a_tensor_that_steers_python_becomes_a_constant(fast, rows, place):
    class Split(nn.Linear):
        def forward(self, x, sizes):
            return torch.cat([part.softmax(0) for part in super().forward(x).split([int(n) for n in sizes if n])])

    module, x, sizes = Split(16, 4).to(place.device), rows(5), torch.tensor([2, 3], device=place.device)
    handle = fast(module, lambda: module(x, sizes))
    assert_close(module(x, sizes), original(module, x, sizes))
    with pytest.warns(UserWarning, match="no engine fits"):
        assert_close(module(x, sizes.flip(0)), original(module, x, sizes.flip(0)))
    assert (handle.engine_calls, handle.eager_calls) == (2, 0)


def test_an_engine_that_is_off_is_not_used(fast, place):
    module, x = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 4)).to(place.device), torch.randn(2, 16) * 1e6
    with pytest.warns(UserWarning, match="nothing was accelerated"):
        handle = fast(module, lambda: module(x.to(place.device)), precision="fp16")
    assert module(x.to(place.device)).isfinite().all()
    assert handle.engine_calls == 0


@pytest.mark.parametrize(("precision", "error"), [("fp16", 1e-2), ("int8", 0.1)])
def test_a_lower_precision(fast, net, rows, precision, error):
    x, options = rows(64), trtcore.BuildOptions(keep_fp32=["a layer of another part"])
    handle = fast(net, lambda: net(x), precision=precision, options=options)
    assert 0 < (net(x) - original(net, x)).norm() / original(net, x).norm() < error
    assert handle.engine_calls == 1


@pytest.mark.filterwarnings("ignore:trtcore")
def test_threads_share_one_build(fast, net, rows, builds):
    handle, x, results = fast(net, lambda: net(rows(2))), rows(5), []
    threads = [threading.Thread(target=lambda: results.append(net(x).detach())) for _ in range(3)]
    for step in "start", "join":
        for each in threads:
            getattr(each, step)()
    assert_close(results, [original(net, x)] * 3)
    assert len(builds) == 2
    assert handle.engine_calls + handle.eager_calls == 3


def test_a_trace_gets_the_original_while_other_threads_get_the_engine(fast, net, rows):
    handle, x = fast(net, lambda: net(rows(2))), rows(2)

    class Outer(nn.Module):
        def forward(self, y):
            (thread := threading.Thread(target=lambda: net(x))).start()
            thread.join()
            return y

    with quietly():
        for traced in torch.export.export(net, (x,)).module(), torch.compile(net, backend="eager", fullgraph=True):
            assert_close(traced(x), original(net, x))
        assert (handle.engine_calls, handle.eager_calls) == (0, 0)
        torch.export.export(Outer(), (x,))
    assert (handle.engine_calls, handle.eager_calls) == (1, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "text"}, "has none"),
        ({"run": None}, "run must be a function"),
        ({"run": lambda: None}, "called no module"),
        ({"precision": "half"}, "precision must be"),
        ({"options": {}}, "BuildOptions"),
        ({"dynamic": {"y": {0: Dim("n", max=4)}}}, r"names 'y', but the calls were of Net\(x\)"),
        ({"dynamic": {"x": {2: Dim("n", max=4)}}}, "its 2 axes"),
        ({"dynamic": 3}, "cannot be 3"),
    ],
)
def test_bad_arguments_leave_the_target_as_it_was(settings, message):
    net = Net()
    with pytest.raises(ConversionError, match=message):
        trtcore_torch.accelerate(**{"target": net, "run": lambda: net(torch.ones(2, 16)), "reference": True} | settings)
    assert "forward" not in vars(net)


def test_with_no_gpu_it_needs_reference(no_gpu):
    with pytest.raises(trtcore.NoGpuError, match="reference=True"):
        trtcore_torch.accelerate(Net(), lambda: None)
