"""`accelerate` on the libraries' own pipelines, at sizes that the recording did not see."""

import json

import diffusers
import numpy as np
import pytest
import sentence_transformers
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
    torch.manual_seed(0)

    def accelerated(pipe, run, later):
        expected = later()
        handle = trtcore_torch.accelerate(pipe, run, options=EXACT_FLOAT32, reference=place.device == "cpu")
        np.testing.assert_allclose(later(), expected, atol=1e-3)
        assert handle.engine_calls, handle
        assert not handle.eager_calls, handle
        return handle

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield accelerated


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


def test_object_detection(check, place):
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_indices=[2])
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=5, init_std=0.2, **sizes)
    model = transformers.DetrForObjectDetection(config).eval()
    processor = transformers.DetrImageProcessorPil(do_resize=False)
    pipe = transformers.pipeline("object-detection", model, image_processor=processor, device=place.device)

    def scores(height, width):
        image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (height, width, 3), np.uint8))
        return [each["score"] for each in pipe(image, threshold=0)]

    check(pipe, lambda: [scores(48, 64), scores(70, 51)], lambda: scores(77, 90))


def test_speech_recognition(check, place, tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({letter: index for index, letter in enumerate("_?|abcde")}))
    letters = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json", pad_token="_", unk_token="?")
    front = {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 8), "num_conv_pos_embeddings": 16}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**SMALL, **front, vocab_size=8)).eval()
    parts = {"tokenizer": letters, "feature_extractor": transformers.Wav2Vec2FeatureExtractor()}
    pipe = transformers.pipeline("automatic-speech-recognition", model, **parts, device=place.device)
    sound = np.random.default_rng(0).standard_normal(2500, np.float32)
    check(pipe, lambda: [pipe(sound[:800]), pipe(sound[:1234])], lambda: list(pipe(sound)["text"].encode()))


def test_sentence_transformer(check, place, tmp_path):
    transformers.BertModel(transformers.BertConfig(**SMALL, vocab_size=20)).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    model = sentence_transformers.SentenceTransformer(str(tmp_path), device=place.device)
    check(
        model,
        lambda: [model.encode("a b"), model.encode(["a", "b c d"])],
        lambda: model.encode(["a b c d e f g h", "h", "c a b"]),
    )


@pytest.mark.filterwarnings("ignore:trtcore")
def test_a_diffusion_transformer_with_another_scheduler_and_batch(check, place):
    transformer = diffusers.DiTTransformer2DModel(2, 8, out_channels=8, num_layers=1, sample_size=8).eval()
    schedulers = diffusers.DDIMScheduler(), diffusers.DPMSolverMultistepScheduler()
    pipe = diffusers.DiTPipeline(transformer, diffusers.AutoencoderKL().eval(), schedulers[0]).to(place.device)

    def images(scheduler, labels):
        pipe.scheduler = scheduler
        return pipe(labels, generator=torch.Generator().manual_seed(0), num_inference_steps=2, output_type="np").images

    handle = check(
        pipe,
        lambda: [images(schedulers[0], [1]), images(schedulers[0], [2, 3])],
        lambda: images(schedulers[1], [4, 5, 6]),
    )
    assert {line.partition(":")[0] for line in str(handle).splitlines()} >= {"transformer", "vae.decode"}


@pytest.mark.filterwarnings("ignore:trtcore")
def test_stable_diffusion_with_another_scheduler_and_size(check, place):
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
