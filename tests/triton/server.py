"""A real tritonserver on loopback, and clients for it."""

import contextlib
import http.client
import json
import os
import queue
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PROGRAM = Path(sysconfig.get_path("purelib"), "pytriton/tritonserver/bin/tritonserver")
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}
CLIENTS = 16
THREADS = max(1, len(os.sched_getaffinity(0)) // 2)  # The clients need the other processors.


def on_clients(work: Callable[[int, str], Any]) -> list[Any]:
    """Half of them speak HTTP, and half gRPC."""
    with ThreadPoolExecutor(CLIENTS) as threads:
        return list(threads.map(work, range(CLIENTS), ["http", "grpc"] * CLIENTS))


def limit_threads(model: Path) -> None:
    with open(model / "config.pbtxt", "a") as configuration:
        configuration.write(f'parameters {{ key: "threads" value {{ string_value: "{THREADS}" }} }}\n')


class Server:
    def __init__(self, repository: Path, port: int = 8000) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("the server runs only in the network namespace that run.sh makes")
        self.ports = {"http": port, "grpc": port + 1}
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        options = [f"--model-repository={repository}", "--model-control-mode=poll", "--repository-poll-secs=1"]
        options += [f"--allow-{listener}=false" for listener in ("metrics", "sagemaker", "vertex-ai")]
        for protocol, number in self.ports.items():
            options += [f"--{protocol}-address=127.0.0.1", f"--{protocol}-port={number}"]
        self.process = subprocess.Popen([PROGRAM, *options], stdout=self.log, stderr=subprocess.STDOUT)

    def __enter__(self) -> "Server":
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.ports["http"])) == 0:  # It listens once the models are loaded.
                    return self
            time.sleep(0.1)
        self.process.kill()
        self.log.seek(0)
        raise RuntimeError("tritonserver did not start:\n" + self.log.read())

    def __exit__(self, *_: object) -> None:
        killed = self.process.poll() is not None
        self.process.terminate()
        status = self.process.wait(60)
        with self.log:
            self.log.seek(0)
            if status != 0 and not killed:
                raise RuntimeError(f"tritonserver ended with {status}:\n{self.log.read()}")

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


class Client:
    """For one thread."""

    def __init__(self, server: Server, protocol: str) -> None:
        self.module = PROTOCOLS[protocol]
        self.address = f"127.0.0.1:{server.ports[protocol]}"
        self.connection = self.module.InferenceServerClient(self.address)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def tensors(self, inputs: dict[str, Any]) -> list[Any]:
        return [
            self.module.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values)
            for name, values in inputs.items()
        ]

    def infer(self, model: str, inputs: dict[str, Any], output: str) -> Any:
        return self.connection.infer(model, self.tensors(inputs)).as_numpy(output)

    def stream(self, model: str, inputs: dict[str, Any]) -> Iterator[tuple[int, int]]:
        """Yields each token and its ending as they come. Closing the iterator cancels the request."""
        return (self._events if self.module is tritonclient.http else self._responses)(model, inputs)

    def _events(self, model: str, inputs: dict[str, Any]) -> Iterator[tuple[int, int]]:
        """tritonclient has no call for the server's streaming endpoint, which takes JSON and sends events."""
        body = json.dumps({name: values.tolist() for name, values in inputs.items()})
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request("POST", f"/v2/models/{model}/generate_stream", body)
            for line in filter(bytes.strip, connection.getresponse()):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise InferenceServerException(event["error"])
                yield event["token"], event["ending"]

    def _responses(self, model: str, inputs: dict[str, Any]) -> Iterator[tuple[int, int]]:
        responses: queue.Queue[Any] = queue.Queue()
        self.connection.start_stream(lambda result, error: responses.put(error or result))
        self.connection.async_stream_infer(model, self.tensors(inputs))
        going = True
        try:
            while going:
                response = responses.get(timeout=600)
                going = not isinstance(response, Exception) and response.as_numpy("ending").item() == 0
                if isinstance(response, Exception):
                    raise response
                yield response.as_numpy("token").item(), response.as_numpy("ending").item()
        finally:
            self.connection.stop_stream(cancel_requests=going)
