#!/usr/bin/env python3
"""Compares exported libraries with ONNX Runtime on models that have loops, or shapes that come from data.

    programs.py make FOLDER ssdlite faster_rcnn ...     writes FOLDER/NAME.onnx; detectors need PyTorch and torchvision
    programs.py run FOLDER ssdlite bilstm ... [--target cuda] [--threads 2] [--options '--precision fp16']
    programs.py data FOLDER nms ...                     writes each case's inputs, for `weft bench --data`

Each model is exported once, and run on several cases. Detectors have random weights, and take their score threshold as
an input, which gives none, few and many detections. For `piper` and `kokoro`, put the published file in FOLDER.
Times are from Python, with arrays in the host's memory: the least of several runs, taken in turns.
"""

import argparse
import importlib
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
Feed = dict[str, NDArray[Any]]
Runner = Callable[[Feed], Arrays]
GRAPHS = Path(__file__).parent / "graphs"
# Marks the constant that becomes the input `threshold`.
MARK = np.float32(0.123456)


def write_detector(name: str, side: int, path: Path) -> None:
    import torch
    import torchvision

    torch.manual_seed(0)
    option = "score_thresh" if name.startswith("ssd") else "box_score_thresh"
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **{option: float(MARK)})
    # Untrained, activations die out and all scores are alike. So each layer is scaled to what it gives on one image.
    image = torch.from_numpy(picture(side, side))
    # Proposals whose scores all but reach 1 would be ordered by the sigmoid's rounding.
    deviations = {"rpn.head.cls": 0.3, "cls_score": 2.0, "cls_logits": 2.0, "classification": 2.0, "bbox_pred": 0.3}

    def rescale(deviation: float, layer: Any, _: object, result: Any) -> Any:
        factor = deviation / result.std().clamp(min=1e-20)
        for parameter in layer.parameters():
            parameter.mul_(factor)
        return result * factor

    hooks = [
        layer.register_forward_hook(partial(rescale, next((d for k, d in deviations.items() if k in key), 1.0)))
        for key, layer in model.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)
    ]
    with torch.no_grad():
        model.eval()(image)
    for hook in hooks:
        hook.remove()
    axes = {"image": {2: "height", 3: "width"}}
    torch.onnx.export(model, (image,), path, input_names=["image"], dynamic_axes=axes, opset_version=17, dynamo=False)
    graph = onnx.load(path)
    for node in graph.graph.node:
        if node.op_type == "Constant" and np.array_equal(onnx.numpy_helper.to_array(node.attribute[0].t), MARK):
            node.CopyFrom(onnx.helper.make_node("Identity", ["threshold"], node.output))
    graph.graph.input.append(onnx.helper.make_tensor_value_info("threshold", onnx.TensorProto.FLOAT, []))
    onnx.save(graph, path)


def write_detr(path: Path) -> None:
    import torch
    import transformers

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", attn_implementation="eager")

    class Detector(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, image: Any, threshold: Any) -> tuple[Any, ...]:
            result = self.model(image)
            scores, labels = result.logits[0].softmax(-1)[:, :-1].max(-1)
            kept = scores > threshold
            return result.pred_boxes[0][kept], labels[kept], scores[kept]

    arguments = (torch.from_numpy(picture(320, 320)), torch.tensor(0.0))
    axes = {"image": {2: "height", 3: "width"}}
    names = ["image", "threshold"]
    torch.onnx.export(
        Detector().eval(), arguments, path, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
    )


def from_zoo(name: str, path: Path) -> onnx.ModelProto:
    from materialize import write_model

    folder = path.with_suffix("")
    folder.mkdir(exist_ok=True)
    write_model(GRAPHS / f"{name}.onnx.xz", json.loads((GRAPHS / f"{name}.json").read_text())["weights"], folder)
    return onnx.load(folder / "model.onnx")


def from_text(text: str, **constants: Any) -> onnx.ModelProto:
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> program ' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return model


def write_yolo(path: Path) -> None:
    model = from_zoo("yolo_s", path)
    head = from_text(
        f"""(float threshold) => (float[n, 4] boxes, int64[n] labels, float[n] scores) {{
          centres, classes = Split<axis = 1>({model.graph.output[0].name}, parts)
          all = Transpose<perm = [0, 2, 1]>(centres)
          chosen = NonMaxSuppression<center_point_box = 1>(all, classes, most, overlap, threshold)
          labels = Gather<axis = 1>(chosen, one)
          scores = GatherND(classes, chosen)
          places = Gather<axis = 1>(chosen, ends)
          boxes = GatherND(all, places) }}""",
        parts=[4, 80],
        most=[100],
        overlap=np.array([0.45], np.float32),
        one=1,
        ends=[0, 2],
    ).graph
    del model.graph.output[:]
    for field in ("node", "initializer", "input", "output"):
        getattr(model.graph, field).extend(getattr(head, field))
    onnx.save(model, path)


def write_recurrent(operator: str, path: Path) -> None:
    """The zoo's bilstm, or the same with GRUs."""
    model = from_zoo("bilstm", path)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "LSTM" or operator == "LSTM":
            continue
        node.op_type = operator
        del node.input[6:], node.output[2:]
        node.attribute.append(onnx.helper.make_attribute("linear_before_reset", 1))
        for name in node.input[1:4]:
            values = onnx.numpy_helper.to_array(weights[name])
            weights[name].CopyFrom(onnx.numpy_helper.from_array(values[:, : values.shape[1] * 3 // 4], name))
    onnx.save(model, path)


def write_suppression(path: Path) -> None:
    text = """(float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[kept, 3] chosen) {
      chosen = NonMaxSuppression(boxes, scores, most, overlap) }"""
    onnx.save(from_text(text, most=[1000], overlap=np.array([0.5], np.float32)), path)


def picture(height: int, width: int) -> NDArray[np.float32]:
    random = np.random.default_rng(height)
    patches = np.kron(random.random((1, 3, height // 16 + 1, width // 16 + 1)), np.ones((16, 16)))
    return np.asarray(0.8 * patches[..., :height, :width] + 0.2 * random.random((1, 3, height, width)), np.float32)


def detector_cases(sizes: list[tuple[int, int]], reference: Runner) -> dict[str, Feed]:
    def feed(size: tuple[int, int], threshold: float) -> Feed:
        return {"image": picture(*size), "threshold": np.array(threshold, np.float32)}

    scores = np.sort(next(x for x in reference(feed(sizes[1], 1e-3)) if x.ndim == 1 and x.dtype == np.float32))[::-1]
    return {
        "none": feed(sizes[0], 1.5),
        "few": feed(sizes[1], scores[4:6].mean()),
        "many": feed(sizes[1], scores[-2:].mean()),
        "other size": feed(sizes[0], scores[len(scores) // 2] * 0.999),
    }


def recurrent_cases(_: Runner) -> dict[str, Feed]:
    random = np.random.default_rng(0)
    return {f"{n} steps": {"frames": random.standard_normal((1, n, 256), np.float32)} for n in (4, 128, 2000)}


def suppression_cases(_: Runner) -> dict[str, Feed]:
    def feed(count: int) -> Feed:
        low, sides = np.random.default_rng(count).random((2, 1, count, 2), np.float32)
        scores = np.random.default_rng(0).random((1, 1, count), np.float32)
        return {"boxes": np.concatenate([low, low + 0.05 + sides / 4], axis=2), "scores": scores}

    return {f"{n} boxes": feed(n) for n in (30, 1000)}


def piper_cases(_: Runner) -> dict[str, Feed]:
    random = np.random.default_rng(0)
    scales = np.array([0, 1, 0], np.float32)
    return {
        f"{n} phonemes": {"input": random.integers(1, 100, (1, n)), "input_lengths": np.array([n]), "scales": scales}
        for n in (10, 60, 200)
    }


def kokoro_cases(_: Runner) -> dict[str, Feed]:
    random = np.random.default_rng(0)
    fixed: Feed = {"style": random.standard_normal((1, 256), np.float32) / 8, "speed": np.ones(1, np.float32)}
    return {
        f"{n} tokens": {"input_ids": np.pad(random.integers(43, 69, (1, n)), ((0, 0), (1, 1))), **fixed}
        for n in (6, 30)
    }


def largest_difference(actual: Arrays, expected: Arrays) -> float:
    return max(float(np.abs(x - y).max(initial=0)) for x, y in zip(actual, expected, strict=True))


def detection_error(actual: Arrays, expected: Arrays) -> float:
    """How far the worst detection is from its nearest, since scores that almost tie may come in either order."""
    ours, theirs = (np.column_stack(outputs).astype(np.float64) for outputs in (actual, expected))
    distances = (np.abs(ours[:, None] - theirs[None]) / np.maximum(np.abs(theirs), 1)).max(axis=2)
    return float(distances.min(axis=0, initial=np.inf).max(initial=0))


def spectrogram_error(actual: Arrays, expected: Arrays) -> float:
    """How far the correlation of the two spectrograms' logarithms is from 1."""

    def logarithms(audio: NDArray[Any]) -> NDArray[Any]:
        frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), 1024)[::256]
        return np.asarray(np.log(np.abs(np.fft.rfft(frames * np.hanning(1024))) + 1e-3).ravel())

    return float(1 - np.corrcoef(logarithms(actual[0]), logarithms(expected[0]))[0, 1])


class Program(NamedTuple):
    write: Callable[[Path], None] | None
    dimensions: str
    cases: Callable[[Runner], dict[str, Feed]]
    error: Callable[[Arrays, Arrays], float]


def detector(write: Callable[[Path], None], side: int) -> Program:
    sizes = f"height={side // 2}..{2 * side}@{side} width={side // 2}..{2 * side}@{side}"
    return Program(write, sizes, partial(detector_cases, [(side * 3 // 4, side + 30), (side, side)]), detection_error)


PROGRAMS = {
    "ssdlite": detector(partial(write_detector, "ssdlite320_mobilenet_v3_large", 320), 320),
    "faster_rcnn_mobile": detector(partial(write_detector, "fasterrcnn_mobilenet_v3_large_320_fpn", 320), 320),
    "faster_rcnn": detector(partial(write_detector, "fasterrcnn_resnet50_fpn", 800), 800),
    "detr": detector(write_detr, 320),
    "yolo_s": Program(write_yolo, "batch=1", partial(detector_cases, [(640, 640)] * 2), detection_error),
    "bilstm": Program(partial(write_recurrent, "LSTM"), "batch=1 steps=1..4000", recurrent_cases, largest_difference),
    "bigru": Program(partial(write_recurrent, "GRU"), "batch=1 steps=1..4000", recurrent_cases, largest_difference),
    "nms": Program(write_suppression, "n=1..1000", suppression_cases, largest_difference),
    "piper": Program(None, "batch_size=1 phonemes=1..256", piper_cases, largest_difference),
    "kokoro": Program(None, "sequence_length=1..512", kokoro_cases, spectrogram_error),
}


def exported(name: str, args: argparse.Namespace) -> Runner:
    folder = args.folder / f"{name}_{args.target}"
    dimensions = [f"--dim={dimension}" for dimension in PROGRAMS[name].dimensions.split()]
    command = ["weft", "export", args.folder / f"{name}.onnx", "-o", folder, "--name", name, "--target", args.target]
    # Kokoro and untrained detectors amplify rounding, so the cases judge them, and not the export's own check.
    is_checked = PROGRAMS[name].error is largest_difference or "--tolerance" in args.options
    command += ["--python", sys.executable, *([] if is_checked else ["--tolerance", "1e30"])]
    if not args.reuse:
        start = time.perf_counter()
        subprocess.run([*command, *dimensions, *shlex.split(args.options)], check=True, stdout=subprocess.DEVNULL)
        print(f"{name}: exported in {time.perf_counter() - start:.1f} s", flush=True)
    sys.path.insert(0, str(folder))
    run: Runner = importlib.import_module(name).Model(threads=args.threads).run
    return run


def milliseconds(runners: list[Runner], feed: Feed, args: argparse.Namespace) -> list[float]:
    # With one thread, the processor's time leaves out what other programs take.
    clock = time.thread_time if args.threads == 1 and args.target == "cpu" else time.perf_counter
    least = [np.inf] * len(runners)
    for _ in range(args.turns):
        for number, run in enumerate(runners):
            time.sleep(0.05)  # The other's threads stop spinning.
            deadline = clock() + 0.25  # A thread that wakes on a busy core takes a while to move.
            while (start := clock()) < deadline:
                run(feed)
                least[number] = min(least[number], (clock() - start) * 1e3)
    return least


def onnx_runtime(name: str, args: argparse.Namespace) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.log_severity_level = 3
    return partial(onnxruntime.InferenceSession(args.folder / f"{name}.onnx", options).run, None)


def compare(name: str, args: argparse.Namespace) -> None:
    reference = onnx_runtime(name, args)
    run = exported(name, args)
    for case, feed in PROGRAMS[name].cases(reference).items():
        actual, expected = run(feed), reference(feed)
        alike = [x.shape for x in actual] == [x.shape for x in expected]
        error = f"{PROGRAMS[name].error(actual, expected):.1e}" if alike else f"another shape, {actual[0].shape}"
        line = f"{name}, {case}: {expected[0].shape}, error {error}"
        if args.turns > 0 and args.target == "cpu":
            ours, theirs = milliseconds([run, reference], feed, args)
            line += f"; {ours:.3f} ms, ONNX Runtime {theirs:.3f}: {theirs / ours:.2f} times"
        elif args.turns > 0:
            line += f"; {milliseconds([run], feed, args)[0]:.3f} ms"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("verb", choices=["make", "run", "data"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=PROGRAMS)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=3, help="0 only checks the results")
    parser.add_argument("--options", default="", help="for `weft export`")
    parser.add_argument("--reuse", action="store_true", help="the library that an earlier run exported")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        if args.verb == "run":
            compare(name, args)
        elif args.verb == "data":
            for case, feed in PROGRAMS[name].cases(onnx_runtime(name, args)).items():
                np.savez(args.folder / f"{name}_{case.replace(' ', '_')}.npz", allow_pickle=False, **feed)
        elif write := PROGRAMS[name].write:
            write(args.folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
