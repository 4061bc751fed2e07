"""`accelerate` on the libraries' own pipelines, at sizes that the recording did not see."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import trtcore_torch
from tests.plugin_support import examples, run_example
from tests.support import EXACT_FLOAT32
from trtcore_torch.acceleration import building

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]


@pytest.fixture
def check(place, monkeypatch):
    monkeypatch.setattr(building, "_seconds", lambda run, call: 1.0)  # such small engines need not be faster
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)

    def accelerated(pipe, run, later):
        expected = later()
        handle = trtcore_torch.accelerate(pipe, run, options=EXACT_FLOAT32, reference=place.device == "cpu")
        np.testing.assert_allclose(later(), expected, atol=1e-3)
        assert handle.engine_calls, handle
        assert not handle.eager_calls, handle
        return handle

    return accelerated


def tokenizer():
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}, model_max_length=16)


def test_text_classification(check, place):
    config = transformers.BertConfig(**SMALL, max_position_embeddings=40, initializer_range=0.3)
    model = transformers.BertForSequenceClassification(config).eval()
    pipe = transformers.pipeline("text-classification", model, tokenizer=tokenizer(), device=place.device)
    texts = ["a b c d e f g h", "h", "c a b"]
    handle = check(
        pipe,
        lambda: [pipe("a b"), pipe(["a", "b c d"], batch_size=2)],
        lambda: [each["score"] for each in pipe(texts, batch_size=3)],
    )
    assert str(handle).count("engine:") == 1


def test_image_classification(check, place):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL, image_size=32)).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    pipe = transformers.pipeline("image-classification", model, image_processor=processor, device=place.device)
    images = list(map(Image.fromarray, np.random.default_rng(0).integers(0, 255, (3, 40, 50, 3), np.uint8)))
    check(
        pipe,
        lambda: [pipe(images[0]), pipe(images[:2], batch_size=2)],
        lambda: [each[0]["score"] for each in pipe(images, batch_size=3)],
    )


@pytest.mark.filterwarnings("ignore:trtcore")
def test_stable_diffusion_with_another_scheduler_and_size(check, place):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    unet = diffusers.UNet2DConditionModel(
        8, block_out_channels=(32,), layers_per_block=1, cross_attention_dim=32, **blocks
    )
    encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(**SMALL, vocab_size=20, eos_token_id=3))
    schedulers = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False), diffusers.EulerDiscreteScheduler()
    parts = diffusers.AutoencoderKL(), encoder, tokenizer(), unet, schedulers[0]
    pipe = diffusers.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False).to(place.device)

    def image(scheduler, side):
        pipe.scheduler = scheduler
        return pipe("a b", side, side, 2, output_type="np", generator=torch.Generator().manual_seed(0)).images

    handle = check(pipe, lambda: image(schedulers[0], 8), lambda: image(schedulers[1], 16))
    assert {line.partition(":")[0] for line in str(handle).splitlines()} >= {"unet", "vae.decode", "text_encoder"}


@pytest.mark.pretrained
def test_the_example_in_the_docs():
    names = run_example(examples("docs/pipelines.md")[0])
    assert names["handle"].engine_calls == 1
    names["handle"].restore()
    (ours,), (theirs,) = names["result"], names["pipe"]("The pipeline is called as before.")
    assert ours == {"label": theirs["label"], "score": pytest.approx(theirs["score"], abs=1e-2)}
