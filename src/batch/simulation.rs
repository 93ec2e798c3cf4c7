//! Runs batches on workers that exist only in memory, to test and measure the scheduler and the ledger alone.

use super::simulated_runtime::{PanicPoint, SimulatedRuntime};
use super::{BatchDraft, BatchSummary, Runner, RuntimeFactory, choose};
use crate::lab::{Lab, Plan};
use crate::ledger::BatchKind;
use crate::model::{Cancel, Observer, ProgressEvent};
use nix::sys::resource::{UsageWho, getrusage};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

/// Prints warnings and errors, and no other progress.
struct ProblemPrinter;

impl Observer for ProblemPrinter {
    fn observe(&self, event: ProgressEvent) {
        if matches!(event, ProgressEvent::Warning(_) | ProgressEvent::Problem(_)) {
            eprintln!("{event:?}");
        }
    }
}

/// Runs `plan` on the assignment `fetch`, in a new lab in `folder`.
fn run_batch(folder: &Path, make_runtime: RuntimeFactory, workers: u32, plan: Plan) -> BatchSummary {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/neutral");
    crate::files::FileSet::from_folder(&fixture).unwrap().write_to(folder).unwrap();
    let lab = Lab::open(folder).unwrap();
    let plan = Plan { assignments: vec!["fetch".into()], workers: Some(workers), ..plan };
    let draft = BatchDraft::read(&lab, BatchKind::Run, plan.resolve(&lab).unwrap()).unwrap();
    let choice = choose(&lab, make_runtime, &draft, None).unwrap();
    let summary = Runner::with(&lab, &ProblemPrinter, &Cancel::default(), make_runtime, |runner| {
        let mut context = runner.create(draft, choice)?;
        let stop_reason = runner.run_trials(&mut context, workers as usize, &mut || {})?;
        runner.conclude(&context, stop_reason)
    });
    summary.unwrap()
}

/// Runs one trial with one retry, and returns each attempt's cause followed by 1 if it is final or 0 if not.
fn attempts_of_one_trial(make_runtime: RuntimeFactory) -> String {
    let folder = tempfile::tempdir().unwrap();
    let plan = Plan { retries: Some(1), agent_command: Some("true".into()), ..Plan::default() };
    run_batch(folder.path(), make_runtime, 1, plan);
    let ledger = rusqlite::Connection::open(folder.path().join(".labctl/ledger.db")).unwrap();
    let sql = "SELECT group_concat(cause || ' ' || final, ', ') FROM (SELECT * FROM results ORDER BY started_at)";
    ledger.query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn an_attempt_that_panics_uses_up_its_retries() {
    let attempts = attempts_of_one_trial(|_, _| panicking_in(PanicPoint::Up));
    assert_eq!(attempts, "infrastructure 0, infrastructure 1");
    let attempts = attempts_of_one_trial(|_, _| panicking_in(PanicPoint::Command));
    assert_eq!(attempts, "infrastructure 0, infrastructure 1");
    // There is no retry here: a worker whose work could not be saved is kept until `labctl down`.
    let attempts = attempts_of_one_trial(|_, _| panicking_in(PanicPoint::Save));
    assert_eq!(attempts, "infrastructure 1");
}

fn panicking_in(point: PanicPoint) -> Arc<SimulatedRuntime> {
    Arc::new(SimulatedRuntime { panics_in: Some(point) })
}

/// The CPU time that this process has used.
fn cpu_seconds() -> i64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    (usage.user_time() + usage.system_time()).tv_sec()
}

/// The most memory that this process has had. `getrusage` would count that of the `cargo` that started it.
fn peak_mebibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    value.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

/// Runs a batch whose agents only sleep, and prints the time and the memory that it took.
fn measure(workers: u32, trials: u32, agent_seconds: u32) {
    let folder = tempfile::tempdir().unwrap();
    let plan = Plan { repeat: Some(trials), agent_command: Some(format!("sleep {agent_seconds}")), ..Plan::default() };
    let started = Instant::now();
    let cpu_before = cpu_seconds();
    let summary = run_batch(folder.path(), |_, _| Arc::new(SimulatedRuntime { panics_in: None }), workers, plan);
    assert_eq!(summary.pass, trials);
    let seconds = started.elapsed().as_secs_f64();
    let peak_mebibytes = peak_mebibytes();
    let agents_alone = f64::from(trials / workers * agent_seconds);
    println!(
        "  {workers} workers, {trials} trials of {agent_seconds} s: {seconds:.1} s, with the slots {:.1}% full; {:.0} trials a second; {} s of CPU; {peak_mebibytes} MiB",
        100.0 * agents_alone / seconds,
        f64::from(trials) / seconds,
        cpu_seconds() - cpu_before,
    );
}

/// A process's peak memory only grows, so the largest batch comes last.
#[test]
#[ignore = "run by scripts/bench"]
fn every_trial_passes_at_scale() {
    crate::process::limit_heaps();
    measure(10, 2000, 0);
    measure(100, 300, 30);
    measure(1000, 3000, 30);
}

/// It has more trials than may start at once.
#[test]
fn a_crowd_of_workers_runs_each_trial_once_and_leaves_none() {
    let folder = tempfile::tempdir().unwrap();
    let plan = Plan { repeat: Some(240), agent_command: Some("sleep 2".into()), ..Plan::default() };
    let summary = run_batch(folder.path(), |_, _| Arc::new(SimulatedRuntime { panics_in: None }), 120, plan);
    let ledger = rusqlite::Connection::open(folder.path().join(".labctl/ledger.db")).unwrap();
    let sql = "SELECT (SELECT count(*) FROM attempts), (SELECT count(*) FROM workers WHERE removed_at IS NULL)";
    let (attempts, workers_left): (u32, u32) = ledger.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!((summary.pass, attempts, workers_left), (240, 240, 0));
}
