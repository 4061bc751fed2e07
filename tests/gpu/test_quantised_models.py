import pytest
import torch
import transformers

import trtcore
from tests.gpu.test_models import SENTENCES, bert, resnet, vit
from tests.support import relative_error
from tests.torch_frontend.models import BATCH, LENGTH

pytestmark = pytest.mark.gpu

CALIBRATION = [
    "A cold front will cross the islands on Tuesday, bringing gales to the north coast.",
    "Preheat the oven, then fold the egg whites into the batter.",
    "Who wrote the first symphony for a full orchestra?",
    "The committee postponed its vote until the auditors had reported.",
    "Sharks.",
    "He missed the last train and walked home along the river, counting the bridges as he went.",
    "Indexes make reads faster and writes slower, so measure before you add one.",
    "Is it safe to take ibuprofen with coffee?",
]


@pytest.mark.parametrize("precision", ["int8", "fp8", "int4"])
@pytest.mark.parametrize("make", [resnet, bert, vit])
def test_a_full_size_model_is_finite_and_agrees_with_the_evaluator(make, precision, record_property):
    """Roundings that fall the other way part the two by a share of the format's own error, and never by more."""
    torch.manual_seed(0)
    module, (call, *_), _ = make()
    call = {name: tensor[:2] for name, tensor in call.items()}
    options = trtcore.BuildOptions(spare_sensitive=False, check=False)
    calibration = None if precision == "int4" else [call]
    model = trtcore.compile(module.eval(), kwargs=call, precision=precision, calibration=calibration, options=options)
    with torch.no_grad():
        result, evaluated, exact = (run(**call)[0] for run in (model, model.reference, module))
    apart, own, formats = (
        relative_error(result, evaluated),
        relative_error(result, exact),
        relative_error(evaluated, exact),
    )
    record_property("from_evaluator, from_torch, evaluator_from_torch", (apart, own, formats))
    assert result.isfinite().all()
    assert apart < 1.2 * formats + 2e-3
    assert own < 1.2 * formats + 2e-3


@pytest.mark.pretrained
def test_minilm_in_int8_embeds_real_sentences(record_property):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    module = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    typical, batch = (dict(tokenizer(texts, padding=True, return_tensors="pt")) for texts in (CALIBRATION, SENTENCES))
    dynamic, options = dict.fromkeys(batch, (BATCH, LENGTH)), trtcore.BuildOptions(check=False)
    model = trtcore.compile(
        module, kwargs=typical, dynamic=dynamic, precision="int8", calibration=[typical], options=options
    )
    with torch.no_grad():
        ours, theirs = ((run(**batch)[0] * batch["attention_mask"][..., None]).sum(1) for run in (model, module))
    cosines = torch.cosine_similarity(ours, theirs)
    record_property("cosine, spared", (cosines.min().item(), len(model.scales.spared), len(model.scales.cut_offs)))
    assert (cosines >= 0.98).all(), cosines
