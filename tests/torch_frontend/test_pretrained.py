import pytest
import torch
import transformers

import trtcore
from tests.support import relative_error
from tests.torch_frontend.models import BATCH, LENGTH, padded_tokens

pytestmark = pytest.mark.pretrained


def check(module, calls, axes, record_property):
    model = trtcore.compile(module.eval(), kwargs=calls[0], dynamic=dict.fromkeys(calls[0], axes))
    assert len(model.plans) == 1
    assert len(model.plans[0]) > 2 * module.num_parameters()
    errors = []
    for call in calls:
        with torch.no_grad():
            actual, expected = model.reference(**call), module(**call)
        assert (type(actual), actual.keys()) == (type(expected), expected.keys())
        errors += [relative_error(actual[key], expected[key]) for key in expected]
    record_property("relative_error", max(errors))
    assert all(error < 1e-4 for error in errors), errors


def test_resnet_50(record_property):
    torch.manual_seed(0)
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    check(module, [{"pixel_values": torch.randn(n, 3, 224, 224)} for n in (2, 1, 5)], {0: BATCH}, record_property)


def test_bert_base_with_padding(record_property):
    torch.manual_seed(0)
    module = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    calls = [padded_tokens(*shape) for shape in ((3, 24), (1, 1), (32, 5), (2, 512))]
    check(module, calls, {0: BATCH, 1: LENGTH}, record_property)
