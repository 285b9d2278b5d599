"""A real tritonserver on loopback, and clients for it."""

import os
import socket
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

PROGRAM = Path(sysconfig.get_path("purelib"), "pytriton/tritonserver/bin/tritonserver")
PROTOCOLS = {"http": tritonclient.http, "grpc": tritonclient.grpc}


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
        self.connection = self.module.InferenceServerClient(f"127.0.0.1:{server.ports[protocol]}")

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
