"""Downloads a small open model, converts it, and serves it on loopback with llama.cpp or Ollama."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
MODELS = HERE.parents[1] / ".models"
REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
NAME = "smollm2"


def weights() -> Path:
    gguf = MODELS / "smollm2.gguf"
    if not gguf.exists():
        print(f"Downloading {REPOSITORY} (0.7 GB) into {MODELS}", file=sys.stderr)
        tools = MODELS / "tools"
        subprocess.run([sys.executable, "-m", "venv", tools], check=True)
        subprocess.run([tools / "bin/pip", "install", "--quiet", "huggingface_hub", "gguf"], check=True)
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        download = [tools / "bin/hf", "download", REPOSITORY, *files, "--local-dir", MODELS / "source"]
        subprocess.run(download, check=True, stdout=sys.stderr)
        partial = gguf.with_suffix(".partial")
        subprocess.run([tools / "bin/python", HERE / "to_gguf.py", MODELS / "source", partial, "Q8_0"], check=True)
        partial.rename(gguf)
    return gguf


def find_server() -> Path:
    """llama-server or ollama from the PATH, or else conda-forge's llama.cpp."""
    installed = MODELS / "llama/bin/llama-server"
    if found := shutil.which("llama-server") or shutil.which("ollama") or shutil.which(installed):
        return Path(found)
    if conda := shutil.which("micromamba") or shutil.which("conda"):
        print("Installing llama.cpp from conda-forge", file=sys.stderr)
        create = [conda, "create", "-qy", "-p", MODELS / "llama", "--override-channels", "-c", "conda-forge"]
        subprocess.run([*create, "llama.cpp=*=cpu*"], check=True, stdout=sys.stderr)
        return installed
    sys.exit("No model server was found. Install llama.cpp or Ollama, or run: make demo-real BASE_URL=... MODEL=...")


@contextmanager
def local_model() -> Iterator[str]:
    """The base URL of a server that lasts as long as the block."""
    program, gguf = find_server(), weights()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, environment = f"127.0.0.1:{port}", dict(os.environ)
    if is_ollama := program.name == "ollama":
        environment |= {"OLLAMA_HOST": address, "OLLAMA_MODELS": str(MODELS / "ollama-models"), "OLLAMA_NO_CLOUD": "1"}
        command = [program, "serve"]
    else:
        template = ["--jinja", "--chat-template-file", HERE / "smollm2-tools.jinja"]
        command = [program, "-m", gguf, "--host", "127.0.0.1", "--port", str(port), *template, "-c", "8192", "-np", "4"]
    with (
        (MODELS / "server.log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(f"http://{address}/v1/models", server)
            if is_ollama:
                modelfile = shutil.copy(HERE / "Modelfile", MODELS)
                subprocess.run([program, "create", NAME, "-f", modelfile], env=environment, check=True, stderr=log)
            yield f"http://{address}/v1"
        finally:
            server.terminate()


def wait_for(url: str, server: subprocess.Popen) -> None:
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(url, timeout=5).close()
            return
        except OSError:
            time.sleep(0.3)
    sys.exit(f"The model server did not start. See {MODELS / 'server.log'}.")
