"""Ten more architectures, which show whether the kernels serve models that they were not written for."""

from catalog import MASK, Call, Input, Model, from_timm, hidden_states, image, tokens
from torch import nn
from wide import last_hidden_state


def whisper_encoder() -> nn.Module:
    from transformers import WhisperConfig, WhisperModel

    config = WhisperConfig(
        d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048, decoder_attention_heads=8
    )
    return Call(WhisperModel(config).encoder, last_hidden_state)


def t5_encoder() -> nn.Module:
    from transformers import T5Config, T5EncoderModel

    return Call(T5EncoderModel(T5Config()), hidden_states)


def dac_decoder() -> nn.Module:
    from transformers import DacConfig, DacModel

    return Call(DacModel(DacConfig()).decoder, lambda m, latent: m(latent))


def videomae() -> nn.Module:
    from transformers import VideoMAEConfig, VideoMAEModel

    config = VideoMAEConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
    return Call(VideoMAEModel(config), last_hidden_state)


FURTHER: dict[str, Model] = {
    "convnext_tiny": Model(from_timm("convnext_tiny"), image(224), "torchscript", 17),
    "swin_tiny": Model(from_timm("swin_tiny_patch4_window7_224"), image(224), "torchscript", 17),
    # Gates of unit variance, one after another, would amplify every rounding error.
    "efficientnet_b0": Model(from_timm("efficientnet_b0"), image(224), "torchscript", 17, quiet=("conv_expand",)),
    "densenet121": Model(from_timm("densenet121"), image(224), "torchscript", 17),
    "regnety_032": Model(from_timm("regnety_032"), image(224), "torchscript", 17),
    "poolformer_s12": Model(from_timm("poolformer_s12"), image(224), "torchscript", 17),
    "whisper_encoder": Model(whisper_encoder, (Input("mel", ("batch", 80, 3000)),), "torchscript", 17),
    # T5 does not scale its scores, and is initialised with small queries instead.
    "t5_encoder": Model(t5_encoder, (tokens(32000), MASK), "torchscript", 17, {"sequence": 512}, quiet=(".q",)),
    "dac_decoder": Model(dac_decoder, (Input("latent", ("batch", 1024, 128)),), "torchscript", 17),
    "videomae_small": Model(videomae, (Input("clip", ("batch", 16, 3, 224, 224)),), "torchscript", 17),
}
