//! A lab in a temporary folder, in which a test runs the real labctl.
//!
//! Most tests start from the neutral lab in `fixtures/neutral`. Its stack, `neutral`, is a BusyBox web server (`db`)
//! beside a workspace. Its one assignment, `fetch`, is to save that server's page in a file named `answer`.

use super::{Background, CommandOutput, docker, files_below, has, kubectl, text, wait_for};
use serde_json::Value;
use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The id of the user and the group `nobody`.
const NOBODY: u32 = 65534;

/// The runtime that a lab's commands are told to use.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Docker,
    Bubblewrap,
    /// As a user other than root, even when the tests run as root.
    RootlessBubblewrap,
    Process,
    Kubernetes,
    /// No runtime is named, and no engine answers.
    Auto,
}

/// A throwaway lab. Dropping it removes its folder and any workers that are left.
pub struct Lab {
    pub target: Target,
    /// The lab's folder. Its name has a space in it, to catch mistakes in quoting.
    pub root: PathBuf,
    /// The parent of `root`, for whatever a test needs beside the lab.
    pub outer: PathBuf,
    /// The variables that `set_env` has added for labctl.
    environment: RefCell<Vec<(String, String)>>,
    _folder: tempfile::TempDir,
}

/// How many trials of a batch have each verdict.
#[derive(Debug, PartialEq)]
pub struct Tally {
    pub pass: usize,
    pub fail: usize,
    pub none: usize,
    /// Trials that have no final attempt yet.
    pub unfinished: usize,
}

impl Tally {
    /// A finished batch of `count` trials that all passed.
    pub fn all_passed(count: usize) -> Self {
        Self { pass: count, fail: 0, none: 0, unfinished: 0 }
    }
}

/// The path of a file or folder in the repository's `fixtures/`.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

impl Lab {
    /// A lab with no files. `None` if the machine lacks what `target` needs.
    pub fn empty(target: Target) -> Option<Self> {
        let needs: &[&str] = match target {
            Target::Docker => &["docker"],
            Target::Bubblewrap => &["bubblewrap", "busybox"],
            Target::RootlessBubblewrap => &["rootless-bubblewrap", "busybox"],
            Target::Process => &["busybox"],
            Target::Kubernetes => &["kubernetes"],
            Target::Auto => &[],
        };
        if !needs.iter().all(|need| has(need)) {
            return None;
        }
        // Short, because sockets live below it.
        let folder = tempfile::Builder::new().prefix("lab").tempdir_in("/tmp").unwrap();
        let outer = folder.path().canonicalize().unwrap();
        let lab = Self { target, root: outer.join("the lab"), outer, environment: RefCell::default(), _folder: folder };
        fs::create_dir(&lab.root).unwrap();
        if lab.drops_root() {
            // The build folder may be closed to `nobody`.
            let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_labctl")).arg(&lab.outer).status().unwrap();
            assert!(copied.success());
            for path in [&lab.outer, &lab.root] {
                std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
            lab.set_env("XDG_CACHE_HOME", lab.outer.join("cache").to_str().unwrap());
        }
        if target == Target::Kubernetes {
            // The private cluster enforces no network policy. One test shows that, and the rest need not wait for the probe.
            lab.write("kubernetes.yaml", "load: cluster-load\nisolation: firewall\n");
        }
        Some(lab)
    }

    /// A copy of the neutral lab. `None` if the machine lacks what `target` needs.
    pub fn neutral(target: Target) -> Option<Self> {
        let lab = Self::empty(target)?;
        lab.copy_in(&fixture("neutral"), ".");
        if target == Target::Docker
            && let Ok(sandbox) = std::env::var("LABCTL_TEST_SANDBOX")
        {
            lab.write("stacks/neutral.yaml", &format!("sandbox: {sandbox}\n{}", lab.read("stacks/neutral.yaml")));
        }
        if target == Target::Kubernetes {
            send_probe_image();
        }
        Some(lab)
    }

    /// Copies the text files below `from` into the lab's folder `name`.
    pub fn copy_in(&self, from: &Path, name: &str) {
        for file in files_below(from) {
            let name = Path::new(name).join(file.strip_prefix(from).unwrap());
            self.write(name.to_str().unwrap(), &fs::read_to_string(&file).unwrap());
        }
    }

    pub fn copy_fixture(&self, name: &str, to: &str) {
        self.copy_in(&fixture(name), to);
    }

    /// Writes the files of a bundle into the lab's folder `to`. In a bundle, a line `=== PATH` begins each file.
    pub fn write_bundle(&self, to: &str, bundle: &str) {
        for file in format!("\n{bundle}").split("\n=== ").skip(1) {
            let (name, content) = file.split_once('\n').unwrap_or((file, ""));
            self.write(&format!("{to}/{name}"), &format!("{}\n", content.trim_end()));
        }
    }

    /// Writes a file, with its folders. Here and below, `name` is absolute or relative to the lab.
    pub fn write(&self, name: &str, content: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }

    pub fn append(&self, name: &str, more: &str) {
        self.write(name, &(self.read(name) + more));
    }

    /// Replaces each `old` in a file, which must have at least one.
    #[track_caller]
    pub fn replace(&self, name: &str, old: &str, new: &str) {
        let content = self.read(name);
        assert!(content.contains(old), "{name} has no `{old}`");
        self.write(name, &content.replace(old, new));
    }

    /// Fills in a block of the neutral template, by making the stack use a template that extends it.
    ///
    /// `db`, `workspace`, `environment` (the workspace's) and `services` add YAML. `serve` replaces the script of `db`.
    pub fn extend(&self, block: &str, content: &str) {
        let head = "{% extends 'neutral.yaml.j2' %}";
        let before = fs::read_to_string(self.root.join("templates/extended.yaml.j2")).unwrap_or_else(|_| head.into());
        self.write("templates/extended.yaml.j2", &format!("{before}\n{{% block {block} %}}{content}{{% endblock %}}"));
        self.write(
            "stacks/neutral.yaml",
            &self.read("stacks/neutral.yaml").replace("template: neutral", "template: extended"),
        );
    }

    /// Makes `script` the main process of the neutral stack's workspace.
    pub fn set_workspace_command(&self, script: &str) {
        self.replace("templates/neutral.yaml.j2", r#"[sleep, "2147483647"]"#, &format!("[sh, -c, '{script}']"));
    }

    /// Gives the neutral stack the shipped workspace image, which has npm and curl.
    pub fn use_node_workspace(&self) {
        let workspace = "  workspace:\n    build: workspace\n    read_only: true\n    tmpfs: [/tmp]\n    volumes: [/work, /home/agent]\n";
        self.replace("templates/neutral.yaml.j2", "  workspace:\n    image: {{ vars.image }}\n", workspace);
        self.replace("templates/neutral.yaml.j2", "working_dir: /app", "working_dir: /work");
        self.replace("stacks/neutral.yaml", "256m", "2g");
        self.replace("stacks/neutral.yaml", "128", "512");
    }

    /// Makes a shell script the checks of `fetch`.
    pub fn set_checks(&self, script: &str) {
        self.write("assignments/fetch/checks/run", &format!("#!/bin/sh\n{script}\n"));
    }

    /// Makes `fetch` be graded in a new worker from the saved files, rather than live in the agent's worker.
    pub fn grade_fresh(&self) {
        self.write("assignments/fetch/assignment.yaml", "stack: neutral\n");
    }

    /// Sets a variable for every later labctl command.
    pub fn set_env(&self, name: &str, value: &str) {
        self.environment.borrow_mut().push((name.into(), value.into()));
    }

    /// Makes labctl run `script` in place of `program`.
    ///
    /// In the script, `$REAL` is the real program and `$OUTER` is `self.outer`.
    pub fn shadow(&self, program: &str, script: &str) {
        let path = std::env::var("PATH").unwrap();
        let real = std::env::split_paths(&path)
            .map(|folder| folder.join(program))
            .find(|file| file.exists())
            .unwrap_or_default();
        let file = self.outer.join("bin").join(program);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        // Written by another process, since a descriptor that a fork inherits makes a program unrunnable.
        let content = format!("#!/bin/sh\nREAL='{}'\nOUTER='{}'\n{script}\n", real.display(), self.outer.display());
        let written = Command::new("sh").args(["-c", "printf %s \"$1\" >\"$0\""]).arg(&file).arg(content).status();
        assert!(written.unwrap().success());
        fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
        self.set_env("PATH", &format!("{}/bin:{path}", self.outer.display()));
    }

    /// Whether labctl is run as `nobody`.
    fn drops_root(&self) -> bool {
        self.target == Target::RootlessBubblewrap && nix::unistd::geteuid().is_root()
    }

    /// The path of the labctl under test.
    pub fn program(&self) -> PathBuf {
        if self.drops_root() { self.outer.join("labctl") } else { env!("CARGO_BIN_EXE_labctl").into() }
    }

    /// The target as `--runtime` spells it.
    pub fn runtime(&self) -> &'static str {
        match self.target {
            Target::Docker => "docker",
            Target::Bubblewrap | Target::RootlessBubblewrap => "bubblewrap",
            Target::Process => "process",
            Target::Kubernetes => "kubernetes",
            Target::Auto => "auto",
        }
    }

    /// A labctl command in this lab. `line` is split as a shell would split it; `more` is added as it is.
    pub fn command(&self, line: &str, more: &[&str]) -> Command {
        self.wrapped(&[], line, more)
    }

    /// Like `command`, but run through `wrapper`, such as `["nohup"]`.
    pub fn wrapped(&self, wrapper: &[&str], line: &str, more: &[&str]) -> Command {
        let mut words = wrapper.iter().map(PathBuf::from).chain([self.program()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        if self.target != Target::Auto && !line.contains("--runtime") {
            command.args(["--runtime", self.runtime()]);
        }
        command.args(shlex::split(line).unwrap()).args(more).current_dir(&self.root).stdin(Stdio::null());
        self.set_up_environment(&mut command);
        command
    }

    /// Keeps labctl away from the user's own state and keys, and from every runtime but the target.
    fn set_up_environment(&self, command: &mut Command) {
        command
            .env("XDG_STATE_HOME", self.outer.join("s"))
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
            .env_remove("LABCTL_NO_SANDBOX");
        if self.target != Target::Kubernetes {
            command.env("KUBECONFIG", self.outer.join("no-cluster"));
        }
        if ![Target::Docker, Target::Kubernetes].contains(&self.target) {
            command
                .env("DOCKER_HOST", format!("unix://{}/no-engine", self.outer.display()))
                .env_remove("DOCKER_CONTEXT");
        }
        if self.drops_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", &self.outer);
        }
        // No agent may ever get the user's own keys or endpoints.
        for (name, _) in std::env::vars() {
            if ["ANTHROPIC", "CLAUDE", "OPENAI", "CODEX"].iter().any(|prefix| name.starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.envs(self.environment.borrow().iter().cloned());
    }

    /// Runs labctl to its end.
    pub fn run(&self, line: &str) -> CommandOutput {
        self.spawn(line, &[]).finish()
    }

    /// Like `run`, with further arguments that are not split.
    pub fn run_with(&self, line: &str, more: &[&str]) -> CommandOutput {
        self.spawn(line, more).finish()
    }

    /// Like `run`, in another lab's folder.
    pub fn run_in(&self, folder: &Path, line: &str) -> CommandOutput {
        Background::start(
            self.command(&format!("--lab {} {line}", shlex::try_quote(folder.to_str().unwrap()).unwrap()), &[]),
        )
        .finish()
    }

    /// Copies the lab, with all its state, to a new folder beside it.
    pub fn copy_to(&self, name: &str) -> PathBuf {
        let copy = self.outer.join(name);
        assert!(Command::new("cp").arg("-a").args([&self.root, &copy]).status().unwrap().success());
        copy
    }

    /// Renames the lab's folder, and returns its old path.
    pub fn move_to(&mut self, name: &str) -> PathBuf {
        let moved = self.outer.join(name);
        fs::rename(&self.root, &moved).unwrap();
        std::mem::replace(&mut self.root, moved)
    }

    /// Starts labctl in the background.
    pub fn spawn(&self, line: &str, more: &[&str]) -> Background {
        Background::start(self.command(line, more))
    }

    /// Runs a shell script in the workspace of the worker with this number.
    pub fn sh(&self, worker: u32, script: &str) -> CommandOutput {
        self.run_with(&format!("exec {worker} -- sh -c"), &[script])
    }

    /// Lets a script that is blocked in `AWAIT_RELEASE` go on.
    ///
    /// The attempt may then end so soon that it kills this very command, hence status 137.
    pub fn release(&self, worker: u32) {
        let ran = self.sh(worker, "touch go");
        assert!([0, 137].contains(&ran.status), "{ran:?}");
    }

    /// Starts workers of the neutral stack, and returns what `up --json` says of them.
    pub fn up(&self, flags: &str) -> Vec<Value> {
        self.run(&format!("up --stack neutral --json {flags}")).ok().array()
    }

    /// Waits until exactly one agent is working, and releases it.
    pub fn release_only_agent(&self) {
        self.await_agents(1);
        let working: Vec<Value> = self.workers().into_iter().filter(|worker| worker["state"] == "working").collect();
        assert_eq!(working.len(), 1);
        self.release(text(&working[0]["number"]).parse().unwrap());
    }

    /// A script that blocks until the test creates the file `name` in `self.outer`.
    ///
    /// Only the process runtime can see that folder. Unlike `release`, this does not mark the attempt as aided.
    pub fn script_awaiting(&self, name: &str) -> String {
        format!("until [ -e {}/{name} ]; do sleep 0.1; done", self.outer.display())
    }

    /// Runs one trial of `fetch` with the shell script `agent` and no retries, and returns what `show` says of it.
    pub fn attempt(&self, flags: &str, agent: &str) -> Value {
        let running = self.start_attempt(flags, agent);
        self.finish_attempt(running)
    }

    /// The first half of `attempt`, for a test that acts while the attempt runs.
    pub fn start_attempt(&self, flags: &str, agent: &str) -> Background {
        self.spawn(&format!("run -a fetch --retries 0 {flags} --agent-command"), &[agent])
    }

    /// The second half of `attempt`.
    pub fn finish_attempt(&self, running: Background) -> Value {
        let ran = running.finish();
        assert!(ran.status <= 1, "{ran:?}");
        let result = self.results().pop().unwrap_or_else(|| panic!("{ran:?}"));
        assert_eq!(ran.status == 1, result["verdict"] == "none", "{ran:?}");
        self.show(&result["attempt"])
    }

    pub fn show(&self, id: &Value) -> Value {
        self.run(&format!("show --json {}", text(id))).ok().json()
    }

    /// The latest batch's attempts that have ended.
    pub fn results(&self) -> Vec<Value> {
        self.run("results --json").ok().array()
    }

    /// The workers that are up, as `ps --json` lists them.
    pub fn workers(&self) -> Vec<Value> {
        self.run("ps --json").ok().json()["workers"].as_array().unwrap().clone()
    }

    /// The verdicts of the latest batch that `run` made.
    pub fn tally(&self) -> Tally {
        let verdicts = self.sql(
            "SELECT verdict FROM trials WHERE batch = (SELECT id FROM batches WHERE kind = 'run' ORDER BY rowid DESC)",
        );
        let count = |name: &str| verdicts.iter().filter(|verdict| *verdict == name).count();
        Tally { pass: count("pass"), fail: count("fail"), none: count("none"), unfinished: count("NULL") }
    }

    /// Waits until `query` finds a row in the ledger, which need not exist yet.
    #[track_caller]
    pub fn await_row(&self, query: &str) {
        wait_for(&format!("a row from `{query}`"), || self.has_row(query) == Ok(true));
    }

    fn has_row(&self, query: &str) -> rusqlite::Result<bool> {
        let without_creating = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE;
        rusqlite::Connection::open_with_flags(self.ledger_file(), without_creating)?.prepare(query)?.exists([])
    }

    /// Waits until the ledger has `count` notes with this text, posted by agents.
    #[track_caller]
    pub fn await_notes(&self, count: usize, note: &str) {
        self.await_row(&format!(
            "SELECT count(*) FROM messages WHERE sender = 'agent' AND text = '{note}' HAVING count(*) = {count}"
        ));
    }

    /// Waits until an attempt that retries another has started its agent.
    #[track_caller]
    pub fn await_retry(&self) {
        self.await_row(
            "SELECT 1 FROM attempts JOIN phases ON attempt = id WHERE retry_of NOT NULL AND name = 'working'",
        );
    }

    /// Waits until `count` working agents have printed something.
    pub fn await_agents(&self, count: usize) {
        let has_printed = |worker: &&Value| {
            let log = self.root.join(format!(".labctl/attempts/{}/agent.log", text(&worker["attempt"])));
            worker["state"] == "working" && log.metadata().is_ok_and(|file| file.len() > 0)
        };
        wait_for("the agents to begin", || self.workers().iter().filter(has_printed).count() >= count);
    }

    fn ledger_file(&self) -> PathBuf {
        self.root.join(".labctl/ledger.db")
    }

    pub fn ledger(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.ledger_file()).unwrap()
    }

    /// Runs a query for one column on the ledger, and returns each row as text. A null is `NULL`.
    pub fn sql(&self, query: &str) -> Vec<String> {
        let ledger = self.ledger();
        let mut statement = ledger
            .prepare(&format!("WITH one(value) AS ({query}) SELECT coalesce(CAST(value AS TEXT), 'NULL') FROM one"))
            .unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// Whatever exists of this lab's workers. It asks the runtime and the process table, not labctl.
    pub fn leftovers(&self) -> Vec<String> {
        self.leftovers_of(&self.sql("SELECT id FROM lab")[0])
    }

    /// Like `leftovers`, for an id that the lab used to have.
    pub fn leftovers_of(&self, lab_id: &str) -> Vec<String> {
        let mut leftovers = self.state_folders(lab_id);
        match self.target {
            Target::Docker => leftovers.extend(docker_objects(lab_id)),
            Target::Kubernetes => leftovers.extend(kubernetes_objects(lab_id)),
            _ => {}
        }
        leftovers.extend(self.worker_processes());
        leftovers
    }

    /// The folders that the process and bubblewrap runtimes keep for this lab in `XDG_STATE_HOME`.
    fn state_folders(&self, lab_id: &str) -> Vec<String> {
        let Ok(entries) = fs::read_dir(self.outer.join("s/labctl")) else { return Vec::new() };
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with(lab_id)).collect()
    }

    /// The `/proc` folders of the processes whose environment names one of this lab's workers.
    fn worker_processes(&self) -> Vec<String> {
        if !self.ledger_file().exists() {
            return Vec::new();
        }
        let markers = self.sql("SELECT 'LABCTL_WORKER=' || id FROM workers");
        let Ok(processes) = fs::read_dir("/proc") else { return Vec::new() };
        let mut found = Vec::new();
        for process in processes.flatten() {
            let environment = fs::read(process.path().join("environ")).unwrap_or_default();
            let environment = String::from_utf8_lossy(&environment);
            if markers.iter().any(|marker| environment.contains(marker)) {
                found.push(process.path().display().to_string());
            }
        }
        found
    }

    /// Asserts that neither the runtime nor labctl knows of any worker of this lab.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.leftovers(), [""; 0]);
        assert_eq!(self.workers(), [Value::Null; 0]);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let unfinished =
            "SELECT 1 FROM workers WHERE removed_at IS NULL UNION SELECT 1 FROM runners WHERE ended_at IS NULL";
        if std::thread::panicking() || (self.ledger_file().exists() && self.has_row(unfinished) != Ok(false)) {
            // The test may have pointed labctl at a false program, engine or cluster.
            self.environment
                .borrow_mut()
                .retain(|(name, _)| name != "PATH" && !name.starts_with("DOCKER_") && name != "KUBECONFIG");
            for line in ["cancel", "down --discard", "gc"] {
                let _ = self.command(line, &[]).output();
            }
        }
    }
}

/// Has labctl send the image of its network probe to the cluster, once for all the tests.
///
/// Otherwise the first few tests would each build and send it.
fn send_probe_image() {
    static SENT: std::sync::Once = std::sync::Once::new();
    SENT.call_once(|| {
        let lab = Lab::empty(Target::Kubernetes).unwrap();
        lab.copy_fixture("neutral", ".");
        lab.run("run -a fetch --until 0s").exits(1, &[]);
    });
}

/// The containers, networks and volumes that carry a lab's label.
fn docker_objects(lab_id: &str) -> Vec<String> {
    let mut objects = Vec::new();
    for list in ["container ls --all", "network ls", "volume ls"] {
        let listing = docker(&format!("{list} --quiet --filter label=labctl.lab={lab_id}")).ok().stdout;
        objects.extend(listing.lines().map(str::to_owned));
    }
    objects
}

/// The Pods, Secrets and policies that carry a lab's label, except probes, which are left to end by themselves.
fn kubernetes_objects(lab_id: &str) -> Vec<String> {
    let list = "get pods,secrets,networkpolicies --all-namespaces --output name";
    let listing = kubectl(&format!("{list} --selector labctl.lab={lab_id}")).ok().stdout;
    listing.lines().filter(|name| !name.contains("labctl-probe-")).map(str::to_owned).collect()
}
