import pytest
import torch
import transformers

import trtcore
from tests.support import relative_error
from tests.torch_frontend.models import BATCH, LENGTH, padded_tokens

pytestmark = pytest.mark.gpu

OPTIONS = trtcore.BuildOptions(tf32=False, max_cuda_graph_bytes=16 << 30)
SENTENCES = [
    "The ferry leaves the harbour at six.",
    "Compilers turn source text into machine code, usually through several intermediate forms.",
    "Rain.",
    "She planted tomatoes along the southern wall, where the bricks keep the day's heat long into the night.",
    "How many moons does Jupiter have?",
]


def images(batch):
    return {"pixel_values": torch.randn(batch, 3, 224, 224)}


def resnet():
    config = transformers.ResNetConfig(num_labels=1000)
    return transformers.ResNetForImageClassification(config), [images(n) for n in (8, 1, 32)], {0: BATCH}


def vit():
    config = transformers.ViTConfig(num_labels=1000)
    return transformers.ViTForImageClassification(config), [images(n) for n in (8, 1, 32)], {0: BATCH}


def bert():
    calls = [padded_tokens(*shape) for shape in ((8, 128), (1, 1), (3, 37), (32, 512))]
    return transformers.BertModel(transformers.BertConfig()), calls, {0: BATCH, 1: LENGTH}


@pytest.fixture(autouse=True)
def exact_torch():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), torch.no_grad():
        yield


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-3), ("fp16", 1e-2)])
@pytest.mark.parametrize("make", [resnet, bert, vit])
def test_full_size_models_match_torch(make, precision, tolerance, is_dynamic, record_property):
    torch.manual_seed(0)
    module, calls, axes = make()
    module = module.eval().cuda()
    calls = [{name: tensor.cuda() for name, tensor in call.items()} for call in (calls if is_dynamic else calls[:1])]
    dynamic = dict.fromkeys(calls[0], axes) if is_dynamic else None
    model = trtcore.compile(module, kwargs=calls[0], dynamic=dynamic, precision=precision, options=OPTIONS)
    errors = []
    for call in calls:
        expected = module(**call)
        for result in [model(**call) for _ in range(3)]:
            assert type(result) is type(expected)
            errors += [relative_error(result[key], expected[key]) for key in expected]
    record_property("relative_error", max(errors))
    assert all(error < tolerance for error in errors), errors
    assert len(model.captured_shapes) == len(calls)


@pytest.mark.pretrained
def test_minilm_in_fp16_embeds_real_sentences(record_property):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    module = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval().cuda()
    batches = [
        dict(tokenizer(texts, padding=True, return_tensors="pt").to("cuda")) for texts in (SENTENCES, SENTENCES[2:3])
    ]
    model = trtcore.compile(
        module, kwargs=batches[0], dynamic=dict.fromkeys(batches[0], (BATCH, LENGTH)), precision="fp16"
    )
    cosines = []
    for batch in batches * 2:
        mask = batch["attention_mask"][..., None]
        ours, theirs = ((run(**batch).last_hidden_state * mask).sum(1) for run in (model, module))
        cosines += torch.cosine_similarity(ours, theirs).tolist()
    record_property("cosine", min(cosines))
    assert all(cosine >= 0.999 for cosine in cosines), cosines
