"""Measures labctl against itself."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from .bench import ROOT, Bench, require_passes

FETCH = 'busybox wget -q -O answer "$DB/health"'


def runtimes(bench: Bench) -> None:
    names = ["docker", "bubblewrap", "process"]
    for runtime in names:
        churn = [bench.batch(bench.folder("neutral"), runtime, 20, 5, FETCH).seconds for _ in range(bench.rounds)]
        bench.figure(f"{runtime}, 20 trials of no work on 5 workers", median(churn), "s")

    def with_long_agents(runtime: str) -> float:
        # They overlap only while their agents sleep.
        time.sleep(8 * names.index(runtime))
        return bench.batch(bench.folder("neutral"), runtime, 5, 5, f"sleep 60; {FETCH}").seconds

    with ThreadPoolExecutor(len(names)) as pool:
        long = dict(zip(names, pool.map(with_long_agents, names), strict=True))
    for runtime, seconds in long.items():
        bench.figure(f"{runtime}, 5 agents of 60 s at once", seconds, "s")
    bench.target("overhead of Docker on a 60 s agent", (long["docker"] / long["process"] - 1) * 100, "%", below=10)


def crowd(bench: Bench) -> None:
    def each(count: int) -> float:
        lab = bench.folder("bench/lab")
        try:
            ran = bench.labctl(lab, "up", "--runtime=docker", "--stack=bench", f"--workers={count}", "--json")
        finally:
            bench.labctl(lab, "down")
        states = [[service["status"] for service in worker["services"]] for worker in json.loads(ran.stdout)]
        require_passes("labctl up", states.count(["ready", "ready"]), count)
        return ran.seconds / count

    few, many = median(each(10) for _ in range(bench.rounds)), each(100)
    bench.figure("up with 10 workers, for each", few, "s")
    bench.figure("up with 100 workers, for each", many, "s")
    bench.target("100 / 10", many / few, "×", below=1.5)


def commands(bench: Bench) -> None:
    lab, cache = bench.folder(), bench.folder()
    variables = {"DOCKER_HOST": f"unix://{cache}/no-engine", "XDG_CACHE_HOME": str(cache)}
    bench.labctl(lab, "init")
    bench.figure("the first lint, which asks Compose", bench.labctl(lab, "lint", **variables).seconds * 1000, "ms")
    for command in ["--help", "render", "lint"]:
        times = [bench.labctl(lab, command, **variables).seconds for _ in range(31)]
        bench.target(command, median(times) * 1000, "ms", below=30)


def long_batches(bench: Bench) -> None:
    for trials in [100, 1000]:
        ran = bench.batch(bench.folder("neutral"), "process", trials, 5, FETCH)
        bench.figure(f"peak memory over {trials} trials as processes", ran.peak_mebibytes, "MiB")


def scheduler(_: Bench) -> None:
    """The simulated runtime is not part of the program, so this part is built as a test."""
    command = ["cargo", "test", "--quiet", "--locked", "--release", "--lib", "batch::simulation"]
    subprocess.run([*command, "--", "--ignored", "--nocapture"], cwd=ROOT, check=True)
