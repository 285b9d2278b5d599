"""Uses the NAME.py of exports on PYTHONPATH. `net` computes 3x + w for x[rows, 4], where w counts up from 0."""

import copy
import ctypes
import gc
import importlib
import json
import os
import struct
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

net = importlib.import_module("net")


def ramp(rows: int) -> Any:
    return np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)


def expected(x: Any) -> Any:
    return 3 * x + ramp(len(x))


class Foreign:
    """An array of another library, which speaks only DLPack."""

    def __init__(self, array: Any, device: int = 1) -> None:
        self.array = array
        self.device = device
        self.streams: list[int | None] = []

    def __dlpack__(self, stream: int | None = None) -> Any:
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = self.device  # It follows the data's address.
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device, 0


class ReadOnly:
    """A producer that gives only DLPack 1.0, since the older form cannot mark its array as read-only."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, max_version: tuple[int, int] | None = None) -> Any:
        if max_version is None:
            raise BufferError("the array is read-only")
        self.old = self.array.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(self.old, b"dltensor")
        self.new = ctypes.create_string_buffer(struct.pack("IIPPQ", 1, 0, 0, 0, 1) + ctypes.string_at(tensor, 48))
        self.name = b"dltensor_versioned"
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        return make(("PyCapsule_New", ctypes.pythonapi))(self.new, self.name, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


class Arrays(unittest.TestCase):
    def test_lists_its_ports(self) -> None:
        self.assertEqual(net.Model.inputs, (("x", "float32", (("rows", 0, 64), 4), (8, 4)),))
        self.assertEqual([port.name for port in net.Model.outputs], ["y"])

    def test_takes_any_layout_and_returns_writable_arrays(self) -> None:
        model = net.Model()
        frozen = ramp(5)
        frozen.flags.writeable = False
        misaligned = np.frombuffer(b"." + ramp(3).tobytes(), np.float32, offset=1).reshape(3, 4)
        repeated = np.broadcast_to(ramp(1), (6, 4))
        for x in (ramp(64), ramp(0), frozen, ramp(9)[::-2], ramp(4).T, repeated, misaligned, ramp(2).astype(">f4")):
            (y,) = model.run({"x": x})
            np.testing.assert_array_equal(y, expected(x))
            self.assertTrue(y.flags.writeable)

    def test_takes_dlpack(self) -> None:
        for x in (ramp(7)[2:], ramp(4).T, ramp(9)[::-2]):
            for producer in (Foreign, ReadOnly):
                np.testing.assert_array_equal(net.Model().run({"x": producer(x)})[0], expected(x))

    def test_a_copy_outlives_its_original(self) -> None:
        for duplicate in (copy.copy, copy.deepcopy):
            model = duplicate(net.Model())
            gc.collect()
            np.testing.assert_array_equal(model.run({"x": ramp(3)})[0], expected(ramp(3)))

    def test_errors_have_a_status_and_a_cause(self) -> None:
        model = net.Model()
        for inputs, status, text in (
            ({"x": ramp(65)}, 3, "'rows' is 65, outside its range 0..64"),
            ({"x": ramp(2).astype(np.float64)}, 2, "has type f64"),
            ({"x": Foreign(ramp(2).astype(np.uint8))}, 2, "has type u8"),
            ({"x": ramp(2).astype(np.complex64)}, 2, "complex64"),
            ({"z": ramp(2)}, 1, "['z']"),
        ):
            with self.assertRaises(net.Error) as caught:
                model.run(inputs)
            self.assertEqual(caught.exception.status, status)
            self.assertIn(text, str(caught.exception))
        with self.assertRaisesRegex(net.Error, "cannot read the weights file"):
            net.Model(Path("missing"))


class Cpu(Arrays):
    def test_serves_threads(self) -> None:
        model = net.Model(threads=2)
        with ThreadPoolExecutor(8) as pool:
            for rows, (y,) in enumerate(pool.map(lambda rows: model.run({"x": ramp(rows)}), range(65))):
                np.testing.assert_array_equal(y, expected(ramp(rows)))

    def test_a_forked_child_runs_and_frees_the_model(self) -> None:
        model = net.Model(threads=3)
        child = os.fork()
        if child == 0:
            right = np.array_equal(model.run({"x": ramp(64)})[0], expected(ramp(64)))
            del model
            os._exit(0 if right else 1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)


class PyTorch(unittest.TestCase):
    """Here `net` gives x + x in bfloat16, and the negation of its flags."""

    def test_takes_and_returns_tensors(self) -> None:
        torch = importlib.import_module("torch")
        model = net.Model()
        values = torch.arange(10, dtype=torch.bfloat16)
        for x in (values, values[3:], values[::2], values[:0], values.clone().requires_grad_()):
            doubled, negated = model.run({"x": x, "flags": x > 4})
            torch.testing.assert_close((doubled, negated), (x + x, x <= 4), rtol=0, atol=0)
        _, negated = model.run({"x": values[:2], "flags": np.array([True, False])})
        self.assertEqual(negated.tolist(), [False, True])
        with self.assertRaisesRegex(net.Error, "has type f16, but the model has bf16"):
            model.run({"x": values.half(), "flags": values > 4})


class MockGpu(Arrays):
    def test_takes_device_arrays_on_the_callers_stream(self) -> None:
        model = net.Model()
        driver = ctypes.CDLL("libcuda.so.1")
        address = ctypes.c_void_p()
        driver.cuCtxPushCurrent_v2(None)
        driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(80))
        memory = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (5, 4))
        memory[:] = ramp(5)
        x = Foreign(memory, device=2)
        np.testing.assert_array_equal(model.run({"x": x}, stream=42)[0], expected(ramp(5)))
        np.testing.assert_array_equal(model.run({"x": x})[0], expected(ramp(5)))
        self.assertEqual(x.streams, [42, 1])
        with self.assertRaisesRegex(net.Error, "not in the memory of the model's device"):
            model.run({"x": Foreign(ramp(5), device=2)})


class Looping(unittest.TestCase):
    """Here `net` computes (trips + 1) x[:kept]."""

    def inputs(self, trips: int, kept: int) -> dict[str, Any]:
        return {"x": ramp(64), "arguments": np.array([trips, kept])}

    def test_returns_any_shape(self) -> None:
        model = net.Model()
        self.assertEqual(model.outputs[0].shape, (None, 4))
        for kept in (3, 0, 64):
            np.testing.assert_array_equal(model.run(self.inputs(2, kept))[0], 3 * ramp(kept))

    def test_fills_the_start_of_out(self) -> None:
        model = net.Model()
        room = np.zeros(20, np.float32)
        (y,) = model.run(self.inputs(1, 3), out=[room])
        np.testing.assert_array_equal(y, 2 * ramp(3))
        self.assertTrue(np.shares_memory(y, room))
        with self.assertRaisesRegex(net.Error, "'y' needs 96 bytes, and its buffer has 80"):
            model.run(self.inputs(1, 6), out=[room])
        with self.assertRaisesRegex(net.Error, "contiguous"):
            model.run(self.inputs(1, 1), out=[room[::2]])

    def test_ends_a_long_loop(self) -> None:
        with self.assertRaisesRegex(net.Error, "after 5 iterations"):
            net.Model(max_iterations=5).run(self.inputs(6, 1))
        model = net.Model(max_iterations=2**31)
        with ThreadPoolExecutor(1) as pool:
            endless = pool.submit(model.run, self.inputs(2**31 - 1, 1))
            while not endless.done():
                model.cancel()
        self.assertIn("cancelled", str(endless.exception()))
        np.testing.assert_array_equal(model.run(self.inputs(1, 1))[0], 2 * ramp(1))


class Names(unittest.TestCase):
    def test_stay_text(self) -> None:
        folder = Path(str(sys.modules["net"].__file__)).parent
        name = (folder / "name").read_bytes()
        (port,) = net.Model.inputs
        self.assertEqual(port.name.encode(errors="surrogateescape"), name)
        np.testing.assert_array_equal(net.Model().run({port.name: ramp(2)})[0], expected(ramp(2)))
        manifest = json.loads((folder / "net.json").read_text())
        self.assertEqual(manifest["inputs"][0]["name"], name.decode(errors="replace"))


if __name__ == "__main__":
    unittest.main()
