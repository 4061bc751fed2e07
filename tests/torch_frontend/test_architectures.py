import pytest

from tests.support import EXACT_FLOAT32
from tests.torch_frontend.architectures import ARCHITECTURES, GPT2, LLAMA, largest_decoding_error, largest_error

decoders = pytest.mark.parametrize("config", [GPT2, LLAMA], ids=["gpt2", "llama"])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_converts_whole_and_builds(name):
    assert largest_error(name, lambda model: model.reference) < 1e-4


@decoders
def test_greedy_decoding_with_a_cache(config):
    assert largest_decoding_error(config, lambda model: model.reference) < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-3), ("fp16", 1e-2)])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_on_the_gpu(name, precision, tolerance, record_property):
    error = largest_error(name, lambda model: model, precision=precision, options=EXACT_FLOAT32)
    record_property("relative_error", error)
    assert error < tolerance


@pytest.mark.gpu
@decoders
def test_greedy_decoding_on_the_gpu(config):
    assert largest_decoding_error(config, lambda model: model, options=EXACT_FLOAT32) < 1e-3
