"""Runs the scripted model, and gives a lab an agent that uses it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .bench import FIXTURES, run

KEY = "made-up-key"
PORT = 32000 + os.getpid() % 700
BASE_URL = f"http://host.docker.internal:{PORT}/work"


def docker(*arguments: str | Path) -> str:
    return run("docker", *arguments, folder=FIXTURES).stdout.strip()


def node_container(*flags: str, script: str) -> str:
    mounts = ["--volume", f"{FIXTURES}:/fixtures:ro", "--env", f"KEY={KEY}", "--env", f"PORT={PORT}"]
    return docker("run", "--init", "--rm", *mounts, *flags, "node:22-slim", "node", f"/fixtures/{script}")


@contextmanager
def scripted_model() -> Iterator[None]:
    container = node_container("--detach", "--network=host", script="outside/server.js")
    try:
        yield
    finally:
        docker("rm", "--force", container)


def write_agent(lab: Path, name: str, command: str) -> None:
    """The agent finds its model's address in $MODEL and its key in $TOKEN."""
    provider = {"url": "https://unused.test", "url_variable": "MODEL", "keys": {"TOKEN": "authorization: Bearer KEY"}}
    (lab / "agents").mkdir(exist_ok=True)
    (lab / f"agents/{name}.yaml").write_text(json.dumps({"command": command, "provider": provider}))
