//! Drains batches on workers that exist only in memory, to measure the scheduler and the ledger alone.

use super::{Draft, Runner, choose};
use crate::diagnostic::Result;
use crate::files::{Archive, Saver};
use crate::lab::{Lab, Plan};
use crate::ledger::BatchKind;
use crate::model::{Cancel, Event, Observer, Pins, RuntimeKind, Site, Size, Usage, WorkerId};
use crate::process::Command;
use crate::runtime::{
    Blueprint, Destination, Exec, Finding, Launch, LogRequest, Owner, Probe, Runtime, ServiceState, Status,
};
use crate::stack::{Project, WORKSPACE};
use nix::sys::resource::{UsageWho, getrusage};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

/// Its workers are ready at once. The agents and the checks are real processes that do nothing.
struct Simulated;

impl Runtime for Simulated {
    fn kind(&self) -> RuntimeKind {
        RuntimeKind::Docker
    }

    fn probe(&self) -> Result<Probe> {
        Ok(Probe { capacity: None, machines: 1, versions: Pins::new(), data: None })
    }

    fn accepts(&self, _: &Project) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, _: &Blueprint, _: &dyn Observer, _: &Cancel) -> Result<Pins> {
        Ok(Pins::new())
    }

    fn up(&self, _: &WorkerId, blueprint: &Blueprint, _: &Launch) -> Result<Site> {
        Ok(blueprint.project.site())
    }

    fn services(&self, _: &WorkerId) -> Result<Vec<ServiceState>> {
        Ok(["db", WORKSPACE].map(|name| ServiceState { status: Status::Ready, ..ServiceState::vanished(name) }).into())
    }

    fn usage(&self, _: &WorkerId) -> Result<BTreeMap<String, Usage>> {
        Ok(BTreeMap::new())
    }

    fn disk_used(&self, _: &WorkerId, _: &Cancel) -> Result<Size> {
        Ok(Size(0))
    }

    fn command(&self, _: &WorkerId, exec: &Exec) -> Result<Command> {
        let agent = exec.arguments.last().filter(|_| exec.tethered);
        Ok(agent.map_or_else(
            || Command::new("true"),
            |agent| Command::new("sh").args(["-c", &format!("read _ && exec {agent}")]),
        ))
    }

    fn logs(&self, _: &WorkerId, _: &LogRequest, _: &mut dyn std::io::Write) -> Result<()> {
        Ok(())
    }

    fn may_have_temporary_file(&self, _: &WorkerId, _: &str) -> bool {
        false
    }

    fn stop_workspace(&self, _: &WorkerId) -> Result<()> {
        Ok(())
    }

    fn start_workspace(&self, _: &WorkerId) -> Result<()> {
        Ok(())
    }

    fn put(&self, _: &WorkerId, _: &Site, _: Destination, _: Archive) -> Result<()> {
        Ok(())
    }

    fn withdraw(&self, _: &WorkerId, _: &Site, _: &str) -> Result<()> {
        Ok(())
    }

    fn save(&self, _: &WorkerId, _: &Site, _: &mut Saver) -> Result<()> {
        Ok(())
    }

    fn down(&self, _: &WorkerId) -> Result<()> {
        Ok(())
    }

    fn list(&self) -> Result<Vec<WorkerId>> {
        Ok(Vec::new())
    }

    fn diagnose(&self, _: &Blueprint, _: usize) -> Vec<Finding> {
        Vec::new()
    }
}

struct Complaints;

impl Observer for Complaints {
    fn observe(&self, event: Event) {
        if matches!(event, Event::Warning(_) | Event::Problem(_)) {
            eprintln!("{event:?}");
        }
    }
}

fn measure(workers: u32, trials: u32, agent_seconds: u32) {
    let folder = tempfile::tempdir().unwrap();
    let fixture = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/neutral");
    crate::files::FileSet::from_folder(&fixture).unwrap().write_to(folder.path()).unwrap();
    let lab = Lab::open(folder.path()).unwrap();
    let plan = Plan {
        assignments: vec!["fetch".into()],
        workers: Some(workers),
        repeat: Some(trials),
        agent_command: Some(format!("sleep {agent_seconds}")),
        ..Plan::default()
    };
    let draft = Draft::read(&lab, BatchKind::Run, plan.settle(&lab).unwrap()).unwrap();
    let runtimes = |_: RuntimeKind, _: Owner| Arc::new(Simulated) as Arc<dyn Runtime>;
    let choice = choose(&lab, runtimes, &draft, None).unwrap();
    let cpu = || getrusage(UsageWho::RUSAGE_SELF).map(|used| (used.user_time() + used.system_time()).tv_sec()).unwrap();
    let (started, cpu_before) = (Instant::now(), cpu());
    let summary = Runner::with(&lab, &Complaints, &Cancel::default(), runtimes, |runner| {
        let context = runner.create(draft, choice)?;
        runner.conclude(&context, runner.drain(&context, workers as usize, &mut || {})?)
    });
    assert_eq!(summary.unwrap().pass, trials);
    let (seconds, peak) = (started.elapsed().as_secs_f64(), getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss() >> 10);
    println!(
        "  {workers} workers, {trials} trials of {agent_seconds} s: {seconds:.1} s where agents alone take {}; {:.0} trials a second; {} s of CPU; {peak} MiB",
        trials / workers * agent_seconds,
        f64::from(trials) / seconds,
        cpu() - cpu_before,
    );
}

/// The peak memory only grows, so the largest comes last.
#[test]
#[ignore = "run by scripts/bench"]
fn every_trial_passes_at_scale() {
    crate::process::limit_heaps();
    measure(10, 2000, 0);
    measure(100, 300, 30);
    measure(1000, 3000, 30);
}
