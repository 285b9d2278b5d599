"""The models that the tests serve. Running this downloads them."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy the bfloat16 of SmolLM2's weights)
import numpy as np
import onnx
import safetensors.numpy
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper


def minilm() -> str:
    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def smollm2_file(name: str) -> Path:
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))


def write_smollm2(folder: Path) -> Path:
    """The published weights in float32, in the operators that ONNX Runtime GenAI's builder writes."""
    sizes = json.loads(smollm2_file("config.json").read_text())
    weights = safetensors.numpy.load_file(smollm2_file("model.safetensors"))
    heads, key_heads = sizes["num_attention_heads"], sizes["num_key_value_heads"]
    head = sizes["hidden_size"] // heads
    graph = helper.make_graph([], "smollm2", [], [])

    def constant(values: Any, dtype: Any = np.float32) -> str:
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), f"c{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    def node(op: str, *inputs: str, outputs: list[str] | None = None, **attributes: Any) -> str:
        graph.node.append(helper.make_node(op, inputs, outputs or [f"t{len(graph.node)}"], **attributes))
        return str(graph.node[-1].output[0])

    def linear(x: str, name: str, outputs: list[str] | None = None) -> str:
        return node("MatMul", x, constant(weights[f"model.{name}.weight"].T), outputs=outputs)

    def norm(x: str, name: str) -> str:
        scale = constant(weights[f"model.{name}.weight"])
        return node("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=sizes["rms_norm_eps"])

    def port(name: str, *shape: int | str, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, ["batch", *shape])

    graph.input.append(port("input_ids", "new", dtype=TensorProto.INT64))
    graph.input.append(port("attention_mask", "total", dtype=TensorProto.INT64))
    graph.output.append(port("logits", "new", sizes["vocab_size"]))
    one = constant([1], np.int64)
    last = node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one)
    total = node("Gather", node("Shape", "attention_mask"), constant(1, np.int64))
    angles = np.outer(np.arange(1024), float(sizes["rope_theta"]) ** -np.linspace(0, 1, head // 2, endpoint=False))
    common = [node("Cast", each, to=TensorProto.INT32) for each in (last, total)]
    common += [constant(np.cos(angles)), constant(np.sin(angles))]
    attention = {"domain": "com.microsoft", "num_heads": heads, "kv_num_heads": key_heads, "do_rotary": 1}

    x = node("Gather", constant(weights["model.embed_tokens.weight"]), "input_ids")
    for i in range(sizes["num_hidden_layers"]):
        past, present = ([f"{side}.{i}.key", f"{side}.{i}.value"] for side in ("past_key_values", "present"))
        graph.input.extend(port(name, key_heads, "past", head) for name in past)
        graph.output.extend(port(name, key_heads, "total", head) for name in present)
        y = norm(x, f"layers.{i}.input_layernorm")
        operands = [linear(y, f"layers.{i}.self_attn.{part}_proj") for part in "qkv"]
        y = node("GroupQueryAttention", *operands, *past, *common, outputs=[f"attention{i}", *present], **attention)
        x = node("Add", x, linear(y, f"layers.{i}.self_attn.o_proj"))
        y = norm(x, f"layers.{i}.post_attention_layernorm")
        gate, up = (linear(y, f"layers.{i}.mlp.{part}_proj") for part in ("gate", "up"))
        y = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x = node("Add", x, linear(y, f"layers.{i}.mlp.down_proj"))
    linear(norm(x, "norm"), "embed_tokens", ["logits"])

    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "smollm2.onnx")
    (folder / "generation_config.json").write_bytes(smollm2_file("generation_config.json").read_bytes())
    return folder / "smollm2.onnx"


if __name__ == "__main__":
    minilm()
    for each in ("config.json", "generation_config.json", "model.safetensors", "tokenizer.json"):
        smollm2_file(each)
