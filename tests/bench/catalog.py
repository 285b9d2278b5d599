"""The benchmark models as PyTorch modules: real architectures, seeded random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn


@dataclass(frozen=True)
class Input:
    """One model input. A string in `shape` is a symbolic dimension."""

    name: str
    shape: tuple[int | str, ...]
    fill: str = "normal"  # "normal", "ids" (below `limit`) or "mask" (ones, then padding)
    limit: int = 0


@dataclass(frozen=True)
class Model:
    build: Callable[[], nn.Module]
    inputs: tuple[Input, ...]
    exporter: str  # "dynamo" or "torchscript": users bring files from both
    opset: int
    dims: dict[str, int] = field(default_factory=dict)  # sizes of symbols other than `batch`
    quiet: tuple[str, ...] = ()  # endings of the names of layers whose random weights must be small


class Call(nn.Module):
    """Gives a library model a plain tensors-in, tensor-out signature."""

    def __init__(self, model: nn.Module, call: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.call(self.model, *args)


def vision(name: str, **options: object) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, weights=None, **options)

    return build


def from_timm(name: str) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import timm

        return timm.create_model(name, pretrained=False)

    return build


def hidden_states(model: nn.Module, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return model(input_ids=ids, attention_mask=mask).last_hidden_state


def bert_base() -> nn.Module:
    from transformers import BertConfig, BertModel

    return Call(BertModel(BertConfig(), add_pooling_layer=False), hidden_states)


def gpt2() -> nn.Module:
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(use_cache=False))
    return Call(model, lambda m, ids: m(input_ids=ids).last_hidden_state)


def smollm2_135m() -> nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    return Call(LlamaForCausalLM(config), lambda m, ids: m(input_ids=ids, logits_to_keep=1).logits)


def sd15_unet() -> nn.Module:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    return Call(model, lambda m, x, t, text: m(x, t, text, return_dict=False)[0])


def image(side: int) -> tuple[Input, ...]:
    return (Input("image", ("batch", 3, side, side)),)


def tokens(vocabulary: int) -> Input:
    return Input("input_ids", ("batch", "sequence"), "ids", vocabulary)


MASK = Input("attention_mask", ("batch", "sequence"), "mask")
SEQUENCE = {"sequence": 128}

MODELS: dict[str, Model] = {
    "resnet50": Model(vision("resnet50"), image(224), "torchscript", 17),
    "inception_v3": Model(vision("inception_v3", aux_logits=False, init_weights=False), image(299), "torchscript", 17),
    "mobilenet_v2": Model(vision("mobilenet_v2"), image(224), "torchscript", 13),
    "bert_base": Model(bert_base, (tokens(30522), MASK), "dynamo", 20, SEQUENCE),
    "gpt2": Model(gpt2, (tokens(50257),), "dynamo", 18, SEQUENCE),
    "vit_b16": Model(from_timm("vit_base_patch16_224"), image(224), "torchscript", 14),
    "smollm2_135m": Model(smollm2_135m, (tokens(49152),), "dynamo", 20, SEQUENCE),
    "sd15_unet": Model(
        sd15_unet,
        (
            Input("sample", ("batch", 4, 64, 64)),
            Input("timestep", ("batch",), "ids", 1000),
            Input("encoder_hidden_states", ("batch", 77, 768)),
        ),
        "torchscript",
        17,
    ),
}


def example_inputs(model: Model, batch: int) -> tuple[torch.Tensor, ...]:
    sizes = {"batch": batch, **model.dims}
    tensors = []
    for spec in model.inputs:
        shape = [sizes[d] if isinstance(d, str) else d for d in spec.shape]
        if spec.fill == "ids":
            tensors.append(torch.randint(spec.limit, shape))
        elif spec.fill == "mask":
            mask = torch.ones(shape, dtype=torch.int64)
            mask[:, -shape[1] // 8 :] = 0
            tensors.append(mask)
        else:
            tensors.append(torch.randn(shape))
    return tuple(tensors)
