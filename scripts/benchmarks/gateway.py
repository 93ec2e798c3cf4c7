"""Measures what a worker's gateway adds to a request to the model, and how much memory it takes."""

import json
import os
import subprocess
import time
from pathlib import Path

from .bench import Bench, peak_mebibytes
from .model import BASE_URL, KEY, docker, node_container, scripted_model, write_agent


def await_gateway(bench: Bench, lab: Path, batch: subprocess.Popen[bytes]) -> str:
    """Returns the name of the gateway's container, once its agent is working."""
    while batch.poll() is None:
        time.sleep(0.5)
        if list(lab.glob(".labctl/attempts/*/agent.log")):
            worker = next(worker for worker in bench.ask(lab, "ps")["workers"] if worker["attempt"])
            return f"labctl-{worker['id']}-gateway-1"
    raise SystemExit("the batch ended before its agent began")


def measure_gateway(bench: Bench, name: str, *flags: str) -> None:
    lab = bench.folder("neutral")
    write_agent(lab, "waits", "sleep 600")
    url = f"--base-url={BASE_URL}"
    command = [str(bench.program), "run", "-afetch", "--runtime=docker", "--agent=waits", "--prices=1,1,1", url, *flags]
    environment = os.environ | {"TOKEN": KEY}
    unread = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=lab, env=environment, stdout=unread, stderr=unread) as batch:
        try:
            gateway = await_gateway(bench, lab, batch)
            times = json.loads(node_container(f"--network=container:{gateway}", script="bench/first-byte.cjs"))
            pids = docker("top", gateway, "-o", "pid").split()[1:]
            resident = sum(peak_mebibytes(int(pid)) for pid in pids)
        finally:
            batch.terminate()
    for size, (direct, through) in times.items():
        bench.target(f"{name}: first byte, {size} ({direct:.1f} ms direct)", through - direct, "ms", below=5)
    usage = bench.ask(lab, "show", bench.ask(lab, "results")[0]["attempt"])["usage"]
    own = next(service["peak_memory"] for service in usage if service["service"] == "gateway") / 2**20
    bench.target(f"{name}: the container's peak memory", own, "MiB", below=64)
    bench.figure(f"{name}: with the programs' shared files", resident, "MiB")


def measure(bench: Bench) -> None:
    with scripted_model():
        measure_gateway(bench, "model only")
        measure_gateway(bench, "with --allow", "--allow=example.test")
