"""Times programs and reports figures."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"


@dataclass
class Ran:
    seconds: float
    stdout: str
    peak_mebibytes: float
    """Of the program itself, without its children."""
    cpu_seconds: float
    """Of the whole machine, the engine included."""


def busy_seconds() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    except (OSError, IndexError):
        return 0


def run(*command: str | Path, folder: Path, **variables: str) -> Ran:
    """Ends the benchmark if the command fails."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        peaks, ended, environment = [0.0], threading.Event(), os.environ | variables
        busy, started = busy_seconds(), time.monotonic()
        child = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )

        def watch() -> None:
            # Often at first, so that a short command has a figure too.
            pause = 0.002
            while not ended.wait(pause):
                peaks.append(peak_mebibytes(child.pid))
                pause = min(pause * 1.2, 0.05)

        threading.Thread(target=watch).start()
        try:
            status = child.wait()
        finally:
            ended.set()
        seconds = time.monotonic() - started
        stdout.seek(0)
        stderr.seek(0)
        if status != 0:
            sys.exit(f"{' '.join(map(str, command))} exited {status}:\n{stderr.read()[-4000:]}")
        return Ran(seconds, stdout.read(), max(peaks), busy_seconds() - busy)


def require_passes(who: str, passed: int, trials: int) -> None:
    if passed != trials:
        sys.exit(f"{who} passed {passed} of {trials} trials, so its time means nothing")


class Bench:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds, self.missed = scratch, rounds, False
        self.peaks: list[float] = []
        # A copy, so that a build in the meantime changes nothing.
        built = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release/labctl"
        self.program = Path(shutil.copy(built, scratch))

    def folder(self, fixture: str | None = None) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        return shutil.copytree(FIXTURES / fixture, folder, dirs_exist_ok=True) if fixture else folder

    def labctl(self, lab: Path, *arguments: str, **variables: str) -> Ran:
        ran = run(self.program, *arguments, folder=lab, **variables)
        self.peaks.append(ran.peak_mebibytes)
        return ran

    def ask(self, lab: Path, *arguments: str) -> Any:
        return json.loads(self.labctl(lab, *arguments, "--json").stdout)

    def batch(self, lab: Path, runtime: str, trials: int, workers: int, agent: str, *more: str) -> Ran:
        sizes = [f"--repeat={trials}", f"--workers={workers}"]
        ran = self.labctl(lab, "run", "-afetch", f"--runtime={runtime}", *sizes, f"--agent-command={agent}", *more)
        require_passes("labctl", sum(one["verdict"] == "pass" for one in self.ask(lab, "results")), trials)
        return ran

    def figure(self, name: str, value: float, unit: str, remark: str = "") -> None:
        print(f"  {name:<52}{value:>9.2f} {unit:<4} {remark}".rstrip(), flush=True)

    def target(self, name: str, value: float, unit: str, below: float | None = None, above: float = 0) -> None:
        is_met = value >= above if below is None else value <= below
        self.missed |= not is_met
        bound = f"at least {above:g}" if below is None else f"at most {below:g}"
        self.figure(name, value, unit, f"{'met' if is_met else 'MISSED'}: {bound}")
