"""The models that are timed. All have seeded weights, and take and give plain tensors."""

from collections.abc import Callable

import held_out
import torch
import transformers as hf
import vae
from torch import Tensor, nn
from wrappers import Example, FirstOutput, images, tinted, with_statistics

TOKENS, PAST_TOKENS = 128, 255
LLAMA = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8, "num_attention_heads": 16}


class DecodingStep(nn.Module):
    """The next token's logits, then each layer's keys and values with the new token's."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = hf.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids=token, past_key_values=cache, use_cache=True).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def text_encoder(kind: Callable[..., nn.Module], config: hf.PreTrainedConfig, batch: int, length: int) -> Example:
    mask = (torch.arange(length) < torch.randint(length // 2, length, (batch, 1))).long()
    return FirstOutput(kind(config, add_pooling_layer=False)), (torch.randint(0, 30_000, mask.shape), mask)


def resnet(batch: int) -> Example:
    return FirstOutput(hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))), images(batch)


def mobilenet(batch: int) -> Example:
    import timm

    return with_statistics(timm.create_model("mobilenetv3_large_100")), images(batch)


def convnext(batch: int) -> Example:
    config = hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    return FirstOutput(hf.ConvNextForImageClassification(config)), images(batch)


def vit(batch: int) -> Example:
    return FirstOutput(hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000))), images(batch)


def bert(batch: int) -> Example:
    return text_encoder(hf.BertModel, hf.BertConfig(), batch, TOKENS)


def gpt2(batch: int) -> Example:
    model = FirstOutput(hf.GPT2LMHeadModel(hf.GPT2Config()), use_cache=False, logits_to_keep=1)
    return model, (torch.randint(0, 50_000, (batch, TOKENS)),)


def llama(batch: int) -> Example:
    config = hf.LlamaConfig(num_key_value_heads=4, **LLAMA)
    past = [torch.randn(batch, 4, PAST_TOKENS, 64) for _ in range(2 * config.num_hidden_layers)]
    return DecodingStep(hf.LlamaForCausalLM(config)), (torch.randint(0, 32_000, (batch, 1)), *past)


def unet(batch: int) -> Example:
    import diffusers

    model = diffusers.UNet2DConditionModel(cross_attention_dim=768)
    return FirstOutput(model), (torch.randn(batch, 4, 64, 64), torch.full((batch,), 500), torch.randn(batch, 77, 768))


def dinov2(batch: int) -> Example:
    return FirstOutput(hf.Dinov2Model(hf.Dinov2Config())), images(batch)


def roberta(batch: int) -> Example:
    return text_encoder(hf.RobertaModel, hf.RobertaConfig(max_position_embeddings=514), batch, 384)


def efficientnet(batch: int) -> Example:
    import timm

    return with_statistics(timm.create_model("efficientnet_b0"), tinted(4, 3, 224, 224)), (tinted(batch, 3, 224, 224),)


def deeplab(batch: int) -> Example:
    import torchvision

    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    return FirstOutput(with_statistics(model, tinted(4, 3, 224, 224))), (tinted(batch, 3, 512, 512),)


MODELS: dict[str, Callable[[int], Example]] = {
    "ResNet-50": resnet,
    "MobileNetV3": mobilenet,
    "ConvNeXt-T": convnext,
    "ViT-B/16": vit,
    "BERT-base": bert,
    "GPT-2 prefill": gpt2,
    "Llama step": llama,
    "VAE decoder": lambda batch: (vae.decoder(), (torch.randn(batch, 4, 64, 64),)),
    "SD 1.5 UNet": unet,
    "DINOv2-B": dinov2,
    "RoBERTa-base": roberta,
    "EfficientNet-B0": efficientnet,
    "DeepLabV3": deeplab,
    **held_out.MODELS,
}


def example(name: str, batch: int) -> Example:
    """New models have biases of zero, which trained ones do not, and which some routes would drop."""
    torch.manual_seed(0)
    module, inputs = MODELS[name](batch)
    for key, parameter in module.named_parameters():
        if key.endswith("bias") and not parameter.any():
            nn.init.normal_(parameter, std=0.02)
    return module.eval(), inputs
