import inspect

import pytest
import torch

import trtcore
from tests.graph_cases import CASES, VARIANTS
from tests.graph_cases.decoding import decoding_step
from tests.support import EXACT_FLOAT32
from trtcore import ops
from trtcore.api.conversion import PRECISIONS
from trtcore.ir import Op, bounds
from trtcore.lowering import LOWERINGS
from trtcore.passes import prepare_for_lowering
from trtcore.sdk import Builder


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_imported_and_final_graphs_are_right_and_an_engine_builds(name, variant, tmp_path):
    case = CASES[name]
    graph = case.graph(variant)
    trtcore.compile(graph, precision=case.precision, options=EXACT_FLOAT32).save(tmp_path / "case.trtc")
    model = trtcore.load(tmp_path / "case.trtc")
    assert model.plans[0]
    for arrays in case.calls(variant):
        case.check(trtcore.evaluate(graph, *arrays)[: len(graph.signature.result_ports)], arrays)
        case.check(model.reference(*arrays), arrays)


def test_the_cases_reach_every_op_and_every_lowering():
    imported, final = set(), {type(node.op) for node in prepare_for_lowering(decoding_step()).nodes}
    for name, variant in VARIANTS:
        graph = CASES[name].graph(variant)
        imported |= {type(node.op) for node in graph.body.walk()}
        prepared = prepare_for_lowering(graph, PRECISIONS.get(CASES[name].precision))
        final |= {type(node.op) for node in prepared.body.walk()}
    never_built = {ops.Opaque, ops.Segment, ops.Trim, ops.MissingWeight, ops.EncodeFp8}
    assert imported == set(Op.declared.values()) - never_built
    assert final == set(LOWERINGS)


def test_fp8_is_encoded_as_torch_does():
    x, b = torch.linspace(-300, 300, 4001), Builder()
    graph = b.finish(b.emit(ops.EncodeFp8(0.5), b.input("x", x.shape)))
    expected = (x / 0.5).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
    assert trtcore.evaluate(graph, x)[0].tolist() == expected.tolist()


def test_the_cases_call_every_builder_method():
    called = set()

    class Recording(Builder):
        def __getattribute__(self, name):
            called.add(name)
            return super().__getattribute__(name)

    for name, variant in VARIANTS:
        CASES[name].graph(variant, Recording())
    methods = {name for name, _ in inspect.getmembers(Builder, inspect.isfunction) if not name.startswith("_")}
    assert methods - called == {"opaque", "size_from_data"}  # which are for what cannot be built


def test_every_op_that_computes_has_a_cost():
    for case in CASES.values():
        for node in case.graph("static").body.walk():
            operands, results = ([value.type for value in values] for values in (node.operands, node.results))
            is_free = node.op.moves_data or isinstance(node.op, ops.Cast) or getattr(node.op, "mode", "") == "nearest"
            is_empty = any(0 in each.shape for each in operands)
            assert bounds(node.op.cost(operands, results).flops)[1] > 0 or is_free or is_empty, node
