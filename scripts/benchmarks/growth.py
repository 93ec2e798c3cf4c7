"""Runs each job at a large size and at a tenth of it, to see that time and memory grow no faster than the job."""

import json
import shutil
import sqlite3
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from .bench import FIXTURES, Bench, Ran, peak_mebibytes, require_passes, run
from .peers import released_labctl

FACTOR = 10
NOISE = 1.25
"""How much more than `FACTOR` a figure may grow by."""

STEPS = (FIXTURES / "review/steps.sh").read_text()


@dataclass
class Taken:
    seconds: float
    mebibytes: float


def taken(ran: Ran) -> Taken:
    return Taken(ran.seconds, ran.peak_mebibytes)


def copy_batch(lab: Path, script: str, batches: int, repeats: int) -> None:
    with closing(sqlite3.connect(lab / ".labctl/ledger.db")) as ledger:
        ledger.executescript(script.replace("@batches", str(batches)).replace("@repeats", str(repeats)))


def write_agent(lab: Path, script: str) -> None:
    (lab / "agents").mkdir()
    (lab / "agents/steps.yaml").write_text(json.dumps({"format": "claude-code", "command": f"{STEPS}\n{script}"}))


def attempts(bench: Bench, count: int) -> dict[str, Taken]:
    """Each attempt has 100 steps, some with errors, and reads 5 of 20 hints."""
    lab = bench.folder("neutral")
    (lab / "hints/many").mkdir(parents=True)
    for number in range(20):
        (lab / f"hints/many/{number}.md").write_text(f"Hint {number}\n")
    errors = 'for n in $(seq 95); do step "seq $n; cat absent-$((n % 9))x"; done'
    write_agent(lab, f'{errors}; for n in $(seq 5); do step "cat $LABCTL_HINTS/$n.md"; done')
    bench.labctl(lab, "run", "-afetch", "--runtime=process", "--agent=steps", "--hints=many")
    original = next((lab / ".labctl/attempts").iterdir())
    copy_batch(lab, (FIXTURES / "copies.sql").read_text(), 1, count)
    for number in range(count):
        shutil.copytree(original, f"{original}-{number}")
    review, pages = bench.labctl(lab, "review", "--json"), bench.labctl(lab, "results", "--pages", "--json")
    require_passes("review", len(json.loads(review.stdout)[0]["attempts"]), count)
    require_passes("results --pages", json.loads(pages.stdout)[0]["attempts"], count)
    return {"review of {} attempts": taken(review), "results --pages on {} attempts": taken(pages)}


def site(bench: Bench, count: int) -> dict[str, Taken]:
    """Each page has 2 KB of text and links to five others."""
    lab = bench.folder("neutral")
    for number in range(count):
        page = lab / f"docs/site/part{number % 50}/page{number}.md"
        page.parent.mkdir(parents=True, exist_ok=True)
        others = [(number * 7 + step) % count for step in range(5)]
        links = "".join(f"[More](/part{other % 50}/page{other})\n" for other in others)
        page.write_text(f"# Page {number}\n\n{'word ' * 400}\n\n{links}")
    (lab / "plans/compare.yaml").write_text("assignments: fetch\ndocs: site\n")
    agent = 'busybox wget -qO- "$LABCTL_DOCS/part1/page1" | grep -q "Page 1" && echo ok >answer'
    return {
        "lint of {} pages": taken(bench.labctl(lab, "lint")),
        "a trial with {} pages": taken(bench.batch(lab, "docker", 1, 1, agent, "--docs=site")),
    }


def tasks(bench: Bench, count: int) -> dict[str, Taken]:
    lab = bench.folder()
    for number in range(count):
        task = shutil.copytree(FIXTURES / "bench/harbor", lab / f"tasks/task-{number}")
        (task / "environment").mkdir()
    ran = bench.labctl(lab, "run", "-a./tasks", "--agent=none", "--dry-run", "--json")
    require_passes("the listing", len(json.loads(ran.stdout)), count)
    return {"reading {} Harbor tasks": taken(ran)}


def transcript(bench: Bench, mebibytes: int) -> dict[str, Taken]:
    """Loads the attempt's page, its last steps and a search."""
    lab = bench.folder("neutral")
    write_agent(lab, 'for n in $(seq 100); do step "seq $n 2000"; done')
    bench.labctl(lab, "run", "-afetch", "--runtime=process", "--agent=steps")
    log = next(lab.glob(".labctl/attempts/*/agent.log"))
    text = log.read_text()
    log.write_text(text * (mebibytes * 2**20 // len(text)))
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([bench.program, "serve", "--port=0", "--json"], cwd=lab, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            page = f"{json.loads(server.stdout.readline())['url']}attempts/{log.parent.name}"
            started = time.monotonic()
            for query in ["", "?step=999999", "?q=absent"]:
                browser.open(page + query).read()
            seconds = time.monotonic() - started
            return {"three pages of a transcript of {} MiB": Taken(seconds, peak_mebibytes(server.pid))}
        finally:
            server.terminate()


def migration(bench: Bench, count: int) -> dict[str, Taken]:
    """The released commit writes the ledger."""
    lab = bench.folder("neutral")
    run(released_labctl(), "run", "compare", "--repeat=1", "--runtime=process", folder=lab)
    script = (FIXTURES / "copies.sql").read_text()
    for newer_columns in [", replay_of", ", work_digest, slept_seconds, watched", ", score"]:
        script = script.replace(newer_columns, "")
    script = "".join(line for line in script.splitlines(keepends=True) if "uptake" not in line)
    copy_batch(lab, script, count // 200, 100)
    ran = bench.labctl(lab, "batches")
    require_passes("the migration", len(list(lab.glob(".labctl/ledger-format-1.db"))), 1)
    return {"migrating {} attempts": taken(ran)}


JOBS: list[tuple[Callable[[Bench, int], dict[str, Taken]], int]] = [
    (attempts, 2000),
    (site, 10_000),
    (tasks, 1000),
    (transcript, 100),
    (migration, 100_000),
]


def measure(bench: Bench) -> None:
    # The limit on labctl's own memory is for jobs of the usual size.
    usual_peaks = list(bench.peaks)
    for job, size in JOBS:
        small, large = job(bench, size // FACTOR), job(bench, size)
        for name, figures in large.items():
            bench.figure(name.format(f"{size:,}"), figures.seconds, "s", f"{figures.mebibytes:.0f} MiB")
            slower = figures.seconds / small[name].seconds
            bench.target("  its time, against a tenth", slower, "×", below=FACTOR * NOISE)
            bench.target("  its memory", figures.mebibytes / small[name].mebibytes, "×", below=FACTOR)
    bench.peaks = usual_peaks
