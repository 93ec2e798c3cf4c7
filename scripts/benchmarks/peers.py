"""Runs one workload on labctl and on each of its peers in turn, all with the same stack."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .bench import FIXTURES, ROOT, Bench, Ran, require_passes, run
from .model import BASE_URL, KEY, scripted_model, write_agent

TRIALS, WORKERS = 20, 5
PACKAGES = {"harbor": "harbor==0.26.0", "inspect": "inspect-ai==0.3.298"}
SLOW_PEERS = {"Harbor", "Inspect"}
"""These run only in the first round."""
RELEASED_COMMIT = "c383b62cda52f33e7e170532c19f13bfc443eb4d"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "labctl-bench"


@dataclass
class Workload:
    name: str
    boot: int
    work: int
    is_real: bool = False
    """Whether it has the shipped workspace, a model, and for labctl a gateway and fresh grading."""

    @property
    def limit(self) -> int:
        """The least seconds that it could take: one start, and then each worker's agents in a row."""
        return self.boot + TRIALS // WORKERS * self.work

    @property
    def agent(self) -> str:
        """It prints when it begins and ends."""
        script = f"sleep {self.work} && wget -q -O answer http://db:9925/health"
        if self.is_real:
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]})
            ask = f'curl -fsS -o /dev/null -H "authorization: Bearer $TOKEN" -d {shlex.quote(body)} $MODEL/v1/messages'
            script = f"{ask} && sleep {self.work} && curl -fsS -o answer http://db:9925/health"
        return f"bash -c {shlex.quote(f'echo $EPOCHREALTIME; {script} && echo $EPOCHREALTIME')}"


def released_labctl() -> Path:
    """Builds the released commit, unless an earlier run has."""
    program = CACHE / f"labctl-{RELEASED_COMMIT}"
    if not program.exists():
        source = CACHE / "released"
        source.mkdir(parents=True, exist_ok=True)
        run("git", "archive", "--output", source / "source.tar", RELEASED_COMMIT, folder=ROOT)
        run("tar", "-xf", "source.tar", folder=source)
        run("cargo", "build", "--locked", "--release", folder=source, CARGO_TARGET_DIR=str(source / "target"))
        shutil.copy(source / "target/release/labctl", program)
        shutil.rmtree(source)
    return program


def installed(program: str) -> Path:
    """Both peers need a newer Python than Debian 12 has."""
    python, home = CACHE / "python", CACHE / PACKAGES[program]
    CACHE.mkdir(parents=True, exist_ok=True)
    if not (python / "bin/uv").exists():
        run("micromamba", "create", "--yes", "--prefix", python, "-c", "conda-forge", "python=3.12", "uv", folder=CACHE)
    if not (home / "bin" / program).exists():
        run(python / "bin/uv", "venv", "--clear", "--python", python / "bin/python", home, folder=CACHE)
        install = ["pip", "install", "--compile-bytecode", "--python", str(home), PACKAGES[program]]
        run(python / "bin/uv", *install, folder=CACHE)
    return home / "bin" / program


class Contest:
    def __init__(self, bench: Bench, workload: Workload) -> None:
        self.bench, self.workload = bench, workload
        self.gaps: list[float] = []
        self.workspace_image = ""

    def write_stack(self, file: Path, workspace: str, extra: dict[str, bool] | None = None) -> None:
        """What labctl renders, with the workspace under the name that the peer expects."""
        project = self.bench.ask(self.bench.folder("bench/lab"), "render", "--stack=bench", self.setting)
        if self.workload.is_real:
            # With no gateway, the agent has the key and a way out.
            project["networks"]["inside"] = {}
            project["services"]["workspace"] |= {
                "image": self.workspace_image,
                "environment": {"MODEL": BASE_URL, "TOKEN": KEY},
                "extra_hosts": ["host.docker.internal:host-gateway"],
            }
        project["services"][workspace] = project["services"].pop("workspace")
        for service in project["services"].values():
            service.update(extra or {})
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(project))

    @property
    def setting(self) -> str:
        return f"--set=boot={self.workload.boot}"

    def real_batch(self, program: Path) -> tuple[Path, Ran]:
        """One trial builds the images, and then the whole batch is timed. Returns its lab too."""
        lab = self.bench.folder("bench/lab")
        flags = ["run", "-afresh", "--runtime=docker", "--agent=asks", f"--base-url={BASE_URL}", self.setting]
        flags.append("--set=shipped_workspace=true")
        write_agent(lab, "asks", Workload("first", 0, 0, is_real=True).agent)
        run(program, *flags, folder=lab, TOKEN=KEY)
        if program == self.bench.program:
            pins = json.loads(run(program, "show", "latest", "--json", folder=lab).stdout)["pins"]
            self.workspace_image = next(image for name, image in pins.items() if name.startswith("build workspace"))
        # A lab with no ledger has no control from that trial.
        shutil.rmtree(lab / ".labctl")
        write_agent(lab, "asks", self.workload.agent)
        ran = run(program, *flags, f"--repeat={TRIALS}", f"--workers={WORKERS}", folder=lab, TOKEN=KEY)
        results = json.loads(run(program, "results", "--json", folder=lab).stdout)
        verdicts = [result["verdict"] for result in results]
        require_passes(program.name, verdicts.count("pass"), TRIALS)
        return lab, ran

    def released(self) -> Ran:
        return self.real_batch(released_labctl())[1]

    def engine(self) -> Ran:
        ran = run(sys.executable, FIXTURES / "bench/engine.py", str(TRIALS), str(WORKERS), folder=FIXTURES)
        require_passes("the bare engine", int(ran.stdout), TRIALS)
        return ran

    def labctl(self) -> Ran:
        if self.workload.is_real:
            lab, ran = self.real_batch(self.bench.program)
            self.bench.peaks.append(ran.peak_mebibytes)
        else:
            lab = self.bench.folder("bench/lab")
            ran = self.bench.batch(lab, "docker", TRIALS, WORKERS, self.workload.agent, self.setting)
        turns = [log.read_text().split() for log in lab.glob(".labctl/attempts/*/agent.log")]
        starts, ends = (sorted(float(turn[index]) for turn in turns) for index in (0, 1))
        self.gaps += [start - end for start, end in zip(starts[WORKERS:], ends, strict=False)]
        return ran

    def shell(self) -> Ran:
        folder = self.bench.folder()
        self.write_stack(folder / "compose.yaml", "workspace")
        ran = run(FIXTURES / "bench/shell", str(TRIALS), str(WORKERS), folder=folder, AGENT=self.workload.agent)
        require_passes("the shell script", ran.stdout.count("passed"), TRIALS)
        return ran

    def harbor(self) -> Ran:
        task, jobs = self.bench.folder("bench/harbor"), self.bench.folder()
        self.write_stack(task / "environment/docker-compose.yaml", "main")
        (task / "solution").mkdir()
        (task / "solution/solve.sh").write_text(f"#!/bin/sh\n{self.workload.agent}\n")
        flags = ["-q", "-a", "oracle", "-k", str(TRIALS), "-n", str(WORKERS), "-p", str(task), "-o", str(jobs)]
        offline = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        ran = run(installed("harbor"), "run", *flags, folder=jobs, **offline)
        rewards = [file.read_text().strip() for file in jobs.glob("*/*/verifier/reward.txt")]
        require_passes("Harbor", rewards.count("1"), TRIALS)
        return ran

    def inspect(self) -> Ran:
        folder = self.bench.folder("bench/inspect")
        self.write_stack(folder / "compose.yaml", "default", {"x-local": True})
        # None of its caps may be what holds it back.
        caps = [f"--max-sandboxes={WORKERS}", f"--max-samples={WORKERS}", f"--max-subprocesses={2 * WORKERS}"]
        flags = ["--model=mockllm/model", "--display=none", "--log-format=json", *caps]
        variables = {"AGENT": self.workload.agent, "TRIALS": str(TRIALS)}
        variables["INSPECT_DOCKER_CLI_CONCURRENCY"] = str(2 * WORKERS)
        ran = run(installed("inspect"), "eval", "fetch.py", *flags, folder=folder, **variables)
        samples = json.loads(next(folder.glob("logs/*.json")).read_text())["samples"]
        require_passes("Inspect", sum(sample["scores"]["has_answer"]["value"] == 1 for sample in samples), TRIALS)
        return ran

    def hold(self, **others: Callable[[], Ran]) -> dict[str, float]:
        """labctl's wall time as a multiple of each contestant's, and of the workload's `limit` if it has one."""
        entries = {"labctl": self.labctl, **others, "shell": self.shell, "Harbor": self.harbor, "Inspect": self.inspect}
        runs: dict[str, list[Ran]] = {name: [] for name in entries}
        for round_number in range(self.bench.rounds):
            for name, entry in entries.items():
                if round_number == 0 or name not in SLOW_PEERS:
                    runs[name].append(entry())
        medians = {name: median(ran.seconds for ran in own) for name, own in runs.items()}
        for name, own in runs.items():
            each = ", ".join(f"{ran.seconds:.1f}" for ran in own)
            cpu, peak = median(ran.cpu_seconds for ran in own), max(ran.peak_mebibytes for ran in own)
            remark = f"of {each}; {cpu:.0f} s of CPU; {peak:.0f} MiB"
            self.bench.figure(f"{self.workload.name}, {name}", medians[name], "s", remark)
        medians |= {"limit": self.workload.limit} if self.workload.limit else {}
        return {name: medians["labctl"] / seconds for name, seconds in medians.items()}


def real_night(bench: Bench) -> None:
    contest = Contest(bench, Workload("real night", boot=3, work=10, is_real=True))
    with scripted_model():
        ratios = contest.hold(released=contest.released)
    bench.target("real night, labctl / limit", ratios["limit"], "×", below=1.15)
    bench.figure("real night, median gap between agents in a slot", median(contest.gaps) * 1000, "ms")


def churn(bench: Bench) -> None:
    contest = Contest(bench, Workload("churn", boot=0, work=0))
    ratios = contest.hold(engine=contest.engine)
    for name, target in {"engine": 1.1, "shell": 0.8, "Harbor": 0.33}.items():
        bench.target(f"churn, labctl / {name}", ratios[name], "×", below=target)


def night(bench: Bench) -> None:
    contest = Contest(bench, Workload("night", boot=3, work=5))
    ratios = contest.hold()
    for name, target in {"shell": 0.65, "Harbor": 0.45, "Inspect": 0.45}.items():
        bench.target(f"night, labctl / {name}", ratios[name], "×", below=target)
    bench.figure("night, labctl / limit", ratios["limit"], "×", "the aim is 1.05")
    bench.target("night, median gap between agents in a slot", median(contest.gaps) * 1000, "ms", below=100)
