"""`torch.nn`'s attention and encoder layers run as single operators in inference, which ONNX's exporter lacks."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    def project(i: int, x: Any) -> Any:
        rows = slice(i * width, (i + 1) * width)
        return functional.linear(x, weight[rows], bias[rows]).unflatten(-1, (heads, -1)).transpose(1, 2)

    q, k, v = project(0, query), project(1, key), project(2, value)
    seen = None if mask is None else ~(mask[:, None, None] if mask_type == 1 else mask).bool()
    attended = functional.scaled_dot_product_attention(q, k, v, seen)
    result = functional.linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    scores = q @ k.transpose(2, 3) * (width // heads) ** -0.5
    shares = (scores if seen is None else scores.where(seen, -torch.inf)).softmax(-1)
    return result, shares.mean(1) if average_weights else shares


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (gelu, norm_first, epsilon), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        arguments: list[Any] = [x, x, x, width, heads, *projections, mask, False, False, mask_type]
        return _attention(*arguments)[0]

    def feed_forward(x: Any) -> Any:
        hidden = functional.linear(x, *dense[:2])
        return functional.linear(functional.gelu(hidden) if gelu else hidden.relu(), *dense[2:])

    for block, (scale, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


_DEFINITIONS: dict[Any, Callable[..., Any]] = {
    torch._native_multi_head_attention: _attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}


def spelled_out(module: Any) -> Any:
    """A copy of a `GraphModule` that calls their definitions."""
    copied = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    for node in copied.graph.nodes:
        node.target = _DEFINITIONS.get(node.target, node.target)
    copied.recompile()
    return copied
