#!/usr/bin/env python3
"""Compares Weft's quantiser with ONNX Runtime's on trained models: each file's size, and its error on unseen samples.

    tests/bench/quantisers.py FOLDER [minilm] [resnet50] [smollm2]

It needs onnx, onnxruntime, huggingface_hub, tokenizers<1, safetensors, pillow and scikit-image, and for smollm2 torch
and transformers. Models and samples are made in FOLDER once. The images are those that scikit-image ships, and the
text is the language reference that Python ships. No image or topic is in both the calibration and the test samples.

ONNX Runtime runs every file, without its optimisations, so that each computes exactly what it says.
"""

import argparse
import importlib.util
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from PIL import Image
from safetensors.numpy import load_file
from tokenizers import Tokenizer

Sample = dict[str, Any]
Quantiser = Callable[[Path, list[Sample], Path], None]

TOKENS = 64
BLOCK = 32
CALIBRATION_IMAGES = ["astronaut.png", "brick.png", "coffee.png", "coins.png", "hubble_deep_field.jpg", "retina.jpg"]
CALIBRATION_IMAGES += ["grass.png", "page.png"]
TEST_IMAGES = ["chelsea.png", "camera.png", "rocket.jpg", "motorcycle_left.png", "ihc.png", "gravel.png"]
TEST_IMAGES += ["clock_motion.png", "moon.png"]


def crops(names: list[str]) -> Iterator[Sample]:
    spec = importlib.util.find_spec("skimage")
    assert spec and spec.origin, "scikit-image is not installed"
    random = np.random.default_rng(0)
    for share in (1, 0.8, 0.6):
        for name in names:
            image = Image.open(Path(spec.origin).parent / "data" / name).convert("RGB")
            side = int(min(image.size) * share)
            left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
            pixels = np.asarray(image.crop((left, top, left + side, top + side)).resize((224, 224))) / 255
            normal = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            yield {"image": np.ascontiguousarray(normal.transpose(2, 0, 1)[None], np.float32)}


def passages(repository: str, parity: int, count: int) -> Iterator[Any]:
    """The start of every second topic that is long enough, as `TOKENS` ids."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS)
    texts = {" ".join(word for word in topics[name].split() if "**" not in word)[:1000] for name in topics}
    encoded = [ids for text in sorted(texts) if len(ids := tokenizer.encode(text).ids) == TOKENS]
    return (np.array([ids], np.int64) for ids in encoded[parity::2][:count])


def minilm_samples(parity: int) -> Iterator[Sample]:
    for ids in passages("Xenova/all-MiniLM-L6-v2", parity, 24):
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def make_minilm(path: Path) -> None:
    path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def make_resnet50(path: Path) -> None:
    """The graph that PyTorch exports, with each batch norm folded into its convolution."""
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    nodes: list[onnx.NodeProto] = []
    stored: list[onnx.TensorProto] = []

    def node(kind: str, inputs: list[Any], name: str = "", **attributes: Any) -> str:
        name = name or f"{kind}_{len(nodes)}"
        names = [each if isinstance(each, str) else f"{name}.{i}" for i, each in enumerate(inputs)]
        stored.extend(numpy_helper.from_array(x, n) for x, n in zip(inputs, names, strict=True) if x is not n)
        nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def convolution(x: str, name: str, norm: str, stride: int = 1) -> str:
        factor = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"] * factor[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factor
        return node("Conv", [x, kernel, bias], name, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4)

    x = node("Relu", [convolution("image", "conv1", "bn1", 2)])
    x = node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            at, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = node("Relu", [convolution(x, f"{at}.conv1", f"{at}.bn1")])
            y = node("Relu", [convolution(y, f"{at}.conv2", f"{at}.bn2", stride)])
            y = convolution(y, f"{at}.conv3", f"{at}.bn3")
            shortcut = x if block else convolution(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = node("Relu", [node("Add", [y, shortcut])])
    x = node("Flatten", [node("GlobalAveragePool", [x])])
    node("Gemm", [x, weights["fc.weight"], weights["fc.bias"]], "logits", transB=1)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet50", [image], [logits], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def make_smollm2(path: Path) -> None:
    torch, transformers = importlib.import_module("torch"), importlib.import_module("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M", dtype=torch.float32, attn_implementation="eager"
    )
    mask = torch.full((TOKENS, TOKENS), -1e9).triu(1)[None, None]
    forward = model.forward
    model.forward = lambda input_ids: forward(input_ids, attention_mask=mask, use_cache=False).logits
    ids = torch.zeros(1, TOKENS, dtype=torch.int64)
    torch.onnx.export(model.eval(), (ids,), path, input_names=["input_ids"], output_names=["logits"], dynamo=False)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[Sample]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self.samples, None)


def with_channel_scales(path: Path) -> onnx.ModelProto:
    """DequantizeLinear takes them from opset 13, and ONNX Runtime's quantiser does not raise a model to that."""
    model = onnx.load(path)
    return onnx.version_converter.convert_version(model, 13) if model.opset_import[0].version < 13 else model


def static(method: str, operators: list[str] | None = None) -> Quantiser:
    return lambda model, samples, path: quantization.quantize_static(
        with_channel_scales(model),
        path,
        Reader(samples),
        op_types_to_quantize=operators,
        per_channel=True,
        calibrate_method=quantization.CalibrationMethod[method],
    )


def dynamic(model: Path, _: list[Sample], path: Path) -> None:
    quantization.quantize_dynamic(model, path, per_channel=True)


def four_bits(symmetric: bool) -> Quantiser:
    def quantise(model: Path, _: list[Sample], path: Path) -> None:
        quantiser = MatMulNBitsQuantizer(onnx.load(model), block_size=BLOCK, is_symmetric=symmetric)
        quantiser.process()
        onnx.save(quantiser.model.model, path)

    return quantise


@dataclass
class Case:
    make: Callable[[Path], None]
    samples: Callable[[int], Iterator[Sample]]  # 0 for calibration, and 1 for the test.
    to: str
    peers: dict[str, Quantiser]
    classifies: bool = True


STATIC = {"static, maximum": static("MinMax"), "static, percentile": static("Percentile")}
# With all operators, the attention mask's huge values get a range, which ruins the model or fails the calibration.
FOR_TEXT = {
    "static, maximum": static("MinMax", ["MatMul", "Gather"]),
    "static, percentile": static("Percentile", ["MatMul", "Gather"]),
    "dynamic": dynamic,
}
CASES = {
    "minilm": Case(make_minilm, minilm_samples, "int8", FOR_TEXT, classifies=False),
    "resnet50": Case(make_resnet50, lambda test: crops(TEST_IMAGES if test else CALIBRATION_IMAGES), "int8", STATIC),
    "smollm2": Case(
        make_smollm2,
        lambda parity: ({"input_ids": ids} for ids in passages("HuggingFaceTB/SmolLM2-135M", parity, 16)),
        "int4",
        {"4-bit, asymmetric": four_bits(False), "4-bit, symmetric": four_bits(True)},
    ),
}


def outputs(path: Path, samples: list[Sample]) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.resolve(), options)
    return np.concatenate([session.run(None, sample)[0] for sample in samples])


def compare(name: str, options: argparse.Namespace) -> None:
    case, folder = CASES[name], options.folder / name
    model, own = folder / "model.onnx", folder / "weft.onnx"
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    if not model.exists():
        case.make(model)
    calibration, test = list(case.samples(0)), list(case.samples(1))
    for number, sample in enumerate(calibration):
        np.savez(folder / "samples" / f"{number:03}.npz", **sample)
    command = [options.weft, "quantise", model, "--to", case.to, "--calibrate", folder / "samples", "-o", own]
    subprocess.run([*command, "--target", "sim"], check=True, stdout=sys.stderr)  # So it times nothing.

    files = {"Weft": own}
    for number, (peer, quantise) in enumerate(case.peers.items()):
        files[f"ONNX Runtime, {peer}"] = path = folder / f"peer_{number}.onnx"
        if not path.exists():
            quantise(model.resolve(), calibration, path)
    reference = outputs(model, test)
    for quantiser, path in files.items():
        actual = outputs(path, test)
        error = float(np.sqrt(np.square(actual - reference).sum(dtype=float) / np.square(reference).sum(dtype=float)))
        size = sum(file.stat().st_size for file in folder.glob(f"{path.name}*"))
        agreement = f"{np.mean(actual.argmax(-1) == reference.argmax(-1)):.1%}" if case.classifies else ""
        print(f"| {name}, {case.to} | {quantiser} | {size / 1e6:.3f} | {error:.3f} | {agreement} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=list(CASES))
    parser.add_argument("--weft", default=Path(__file__).resolve().parents[2] / "build/bin/weft")
    options = parser.parse_args()
    print("| Model | Quantiser | MB | Error | Top answers that agree |\n|---|---|---|---|---|")
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
