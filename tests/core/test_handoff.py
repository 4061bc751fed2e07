import copy
import pickle
import runpy
import secrets

import numpy as np
import pytest

import trtcore
from tests.plugin_support import ROOT
from tests.support import assert_same, graph_of, normal
from trtcore import Dim, Input

pytestmark = pytest.mark.filterwarnings("ignore:Triton's TensorRT backend")
GRAPH = graph_of(
    lambda b, x, ids: {'the "sum"': b.add(b.cast(x, "float32"), 1), "même": b.less(ids, 2)},
    x=Input((Dim("n", max=8), 3), "float16"),
    ids=Input((5,), "int64"),
)


@pytest.fixture(scope="module")
def model():
    return trtcore.compile(GRAPH)


def test_the_engine_file_is_the_plan(model, tmp_path):
    trtcore.export_engine(model, tmp_path / "m.engine")
    assert [(tmp_path / "m.engine").read_bytes()] == model.plans


def test_what_the_runtime_would_check_is_said(tmp_path):
    model = trtcore.compile(graph_of(lambda b, x: b.reshape(x, (-1, 2)), x=(Dim("n", 2, 4, 8),)))
    with pytest.warns(UserWarning, match="whatever runs this engine must check that n =="):
        trtcore.export_engine(model, tmp_path / "m.engine")


def test_triton_s_own_schema_parses_the_config(model, tmp_path):
    schema = pytest.importorskip("tritonclient.grpc.model_config_pb2")
    from google.protobuf import text_format

    with pytest.warns(UserWarning, match="cannot load a plan of TensorRT-RTX"):
        folder = trtcore.export_triton(model, tmp_path / "models", "adder")
    config = text_format.Parse((folder / "config.pbtxt").read_text("utf-8"), schema.ModelConfig())
    assert (config.name, config.platform, config.max_batch_size) == ("adder", "tensorrt_plan", 0)
    assert [(each.name, each.data_type, list(each.dims)) for each in (*config.input, *config.output)] == [
        ("x", schema.TYPE_FP16, [-1, 3]),
        ("ids", schema.TYPE_INT64, [5]),
        ('the "sum"', schema.TYPE_FP32, [-1, 3]),
        ("même", schema.TYPE_BOOL, [5]),
    ]
    assert [(folder / "1/model.plan").read_bytes()] == model.plans


def test_a_repository_loses_nothing(model, tmp_path):
    config = trtcore.export_triton(model, tmp_path, "m") / "config.pbtxt"
    config.write_text(edited := config.read_text("utf-8") + "instance_group { count: 2 }\n", "utf-8")
    trtcore.export_triton(model, tmp_path, "m", 2)
    assert config.read_text("utf-8") == edited
    vector, scalar = (trtcore.compile(graph_of(lambda b, x: b.add(x, 1), x=shape)) for shape in ((2,), ()))
    for arguments, message in [
        ((model, tmp_path, "m", 2), "exists already"),
        ((vector, tmp_path, "m", 3), "other inputs or outputs"),
        ((scalar, tmp_path, "n"), "takes no 0-d"),
        ((model, tmp_path, "../m"), "plain name"),
    ]:
        with pytest.raises(trtcore.TrtcoreError, match=message):
            trtcore.export_triton(*arguments)


def test_a_model_pickles_and_copies(model):
    arrays = normal(2, 3).astype(np.float16), np.arange(5)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        assert (twin.plans, twin.interface, twin.options) == (model.plans, model.interface, model.options)
        assert_same(twin.reference(*arrays)['the "sum"'], arrays[0].astype(np.float32) + 1)


@pytest.mark.parametrize("device", [-1, "cuda:0", True])
def test_a_bad_device_is_refused(model, device):
    with pytest.raises(trtcore.InputError, match="the device must be"):
        model.device = device


def test_a_saved_graph_is_a_source(tmp_path):
    trtcore.save_graph(GRAPH, tmp_path / "g")
    assert str(trtcore.load_graph(tmp_path / "g")) == str(GRAPH)
    assert trtcore.estimate(tmp_path / "g").flops == trtcore.estimate(GRAPH).flops
    assert trtcore.compile(str(tmp_path / "g")).interface == GRAPH.interface
    with pytest.raises(trtcore.FileError, match="is a saved graph, and has no engine"):
        trtcore.load(tmp_path / "g")


def test_the_ray_example_on_two_local_nodes(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps Ray on loopback, on Linux too
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())  # or it would write one into the home folder
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    # That server asks cloud metadata addresses where it runs, whatever the settings, and Ray Data does without it.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *arguments, **settings: None)
    predict = runpy.run_path(str(ROOT / "examples/ray_batch.py"))["predict"]
    weight, rows = normal(2, 3), normal(100, 3, seed=1)
    model = trtcore.compile(graph_of(lambda b, x: b.linear(x, weight), x=(Dim("n", max=16), 3)))
    node = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "object_store_memory": 100 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False})
    try:
        cluster.add_node(**node, num_cpus=3)  # all work is on the node that did not make the model
        ray.init(cluster.address, _node_ip_address="127.0.0.1")
        results = predict(model, ray.data.from_items([{"row": i, "x": x} for i, x in enumerate(rows)]), 16).take_all()
        assert [each["NodeManagerAddress"] for each in ray.nodes()] == ["127.0.0.1"] * 2
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert_same(np.stack([each["output"] for each in sorted(results, key=lambda each: each["row"])]), rows @ weight.T)


def test_a_copy_has_a_device_of_its_own(model):
    twin = model.with_fresh_state()
    twin.device = 0
    assert (model.device, model._run.keywords, twin._run.keywords) == (None, {"device": None}, {"device": 0})


def test_the_ray_example_joins_a_cluster_and_starts_none(tmp_path, monkeypatch):
    def no_cluster(**settings):
        raise ConnectionError(settings)

    monkeypatch.setattr(pytest.importorskip("ray"), "init", no_cluster)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    trtcore.compile(graph_of(lambda b, x: b.add(x, 1), x=(Dim("n", max=16), 3))).save(tmp_path / "m.trtc")
    monkeypatch.setattr("sys.argv", ["ray_batch.py", str(tmp_path / "m.trtc"), "in.parquet", "out"])
    with pytest.raises(SystemExit, match=r"no Ray cluster to join.*'address': 'auto'"):
        runpy.run_path(str(ROOT / "examples/ray_batch.py"), run_name="__main__")
