"""A real llama-server on loopback, from the variables COMPRESSBENCH_LLAMA_SERVER and COMPRESSBENCH_GGUF."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress

import httpx

from compressbench.models.openai_chat import OpenAIChat


@contextmanager
def llama_server(window=8192, **settings):
    """Yields an `OpenAIChat` for the server, made with these settings. Its `base_url` is the address."""
    needed = ("COMPRESSBENCH_LLAMA_SERVER", "COMPRESSBENCH_GGUF")
    assert all(map(os.environ.get, needed)), f"set {' and '.join(needed)} to the program and the model file"
    program, weights = (os.environ[name] for name in needed)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--alias granite --host 127.0.0.1 --port {port} -c {window} -np 1 -fa on --jinja"
    options += " --offline --no-webui --no-mmap --cache-ram 0 --poll 0"
    environment = {**os.environ, "OMP_WAIT_POLICY": "PASSIVE"}  # threads that spin crawl on a busy machine
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [program, "-m", weights, *options.split()], stdout=log, stderr=log, env=environment
        )
        try:
            if not _becomes_healthy(process, port):
                log.seek(0)
                raise RuntimeError(
                    f"llama-server did not start:\n{log.read().decode(errors='replace')[-2000:]}"
                )
            yield OpenAIChat(
                "granite", base_url=f"http://127.0.0.1:{port}/v1", **{"max_tokens": 256, **settings}
            )
        finally:
            process.kill()
            process.wait()


def _becomes_healthy(process, port):
    """The port answers before the model is loaded."""
    deadline = time.monotonic() + 120
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(f"http://127.0.0.1:{port}/health").is_success:
                    return True
            time.sleep(0.1)
    return False
