//! Parses the command line, runs the command, and turns its result into an exit status.
//!
//! Each command has a file with its arguments and a `run` function; the other files hold what commands share. Doc
//! comments on clap types are the text of `--help`, so they are written for operators.

mod batches;
mod cancel;
mod check;
mod compare;
mod cp;
mod curate;
mod detach;
mod doctor;
mod doctor_agent;
mod doctor_lab;
mod down;
mod dry_run;
mod exec;
mod export;
mod filter;
mod findings;
mod forward;
mod gc;
mod improve;
mod improve_output;
mod init;
mod invocation;
mod lint;
mod logs;
mod manual;
mod messages;
mod note;
mod options;
mod output;
mod override_verdict;
mod pass_rate;
mod ps;
mod regrade;
mod render;
mod repair;
mod report;
mod results;
mod resume;
mod review;
mod rm;
mod run;
mod run_batch;
mod send;
mod serve;
mod show;
mod tiers;
mod up;
mod validate;
mod worker_access;
mod worker_views;

use crate::diagnostic::{ErrorKind, Result};
use crate::lab::Lab;
use crate::{runtime, ui};
use clap::{Parser, Subcommand};
use invocation::Invocation;
use std::path::PathBuf;
use std::process::ExitCode;

/// The status with which labctl exits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExitStatus {
    /// The command did its job. A trial that failed its checks is a result, not an error.
    Done = 0,
    /// Something broke, or a trial has no verdict.
    Broken = 1,
    /// An argument or one of the lab's files is wrong.
    BadInput = 2,
    /// The results fell short of what `validate`, `check`, `--min-pass-rate` or `--fail-on-regression` requires.
    GateFailed = 3,
    /// Ctrl-C or another signal stopped the command.
    Interrupted = 130,
}

impl ExitStatus {
    /// `Done` if nothing went wrong, and otherwise `Broken`.
    fn from_failure_count(failures: usize) -> Self {
        if failures == 0 { Self::Done } else { Self::Broken }
    }

    fn for_error(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::BadInput => Self::BadInput,
            ErrorKind::Broken | ErrorKind::Outage | ErrorKind::DiskFull | ErrorKind::LabFiles | ErrorKind::LostWork => {
                Self::Broken
            }
            ErrorKind::Interrupted => Self::Interrupted,
        }
    }
}

/// Runs a lab of coding agents in isolated workers, and grades their work by running it.
#[derive(Parser)]
#[command(version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    /// The lab: the folder that holds your files and labctl's records. An empty folder will do
    #[arg(long, global = true, value_name = "DIR", default_value = ".", help_heading = "Common options")]
    lab: PathBuf,
    /// Print JSON instead of text and tables
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,
    #[command(flatten)]
    runtime: options::RuntimeFlags,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  labctl run --workers 5              run and grade five trials of the built-in assignment `crud`
  labctl up --workers 5               start five workers that stay up
  labctl exec 3 -- harper-reload      run a command in worker 3
  labctl down                         save and grade their work, and remove them

An assignment is a task for an agent, with hidden checks that grade the work. \
A worker is an isolated set of services in which one agent works, and a stack says which services those are. \
A batch is one run of many trials. Each try at a trial is an attempt, and gets a verdict: pass, fail or none.";

#[derive(Subcommand)]
enum Command {
    /// Start workers with no agent, and leave them up until `labctl down`
    #[command(
        after_help = "Examples:\n  labctl up --workers 5 --assignment crud\n  labctl up --watch\n  labctl up --from a4k2"
    )]
    Up(up::Args),
    /// List the workers that are up and the batches that have trials left
    Ps(ps::Args),
    /// Run a command in a worker
    #[command(after_help = "Example:\n  labctl exec 3 -- harper-logs 20")]
    Exec(exec::ExecArgs),
    /// Open a shell in a worker
    Shell(exec::Target),
    /// Print the logs of a worker's services
    Logs(logs::Args),
    /// Copy files into or out of a worker
    #[command(after_help = "Examples:\n  labctl cp notes.md 3:\n  labctl cp 3:app ./app")]
    Cp(cp::Args),
    /// Make a worker's services reachable from this machine, on ports of 127.0.0.1
    Forward(forward::Args),
    /// Send a message to the agent in a worker
    #[command(
        after_help = "The agent reads its messages by running $LABCTL_SUPPLIES/inbox; your prompt must tell it so.\n\nExamples:\n  labctl send 3 'read the logs'\n  labctl send --all 'ten minutes left'"
    )]
    Send(send::Args),
    /// Print the messages sent to a worker's agent, and the notes that it has left for you
    Messages(messages::Args),
    /// Save and grade the work in workers that `labctl up` started, and remove them
    Down(down::Args),
    /// Run agents on assignments as one batch of trials, and grade their work
    #[command(
        after_help = "Examples:\n  labctl run --workers 5\n  labctl run --agent claude-code --repeat 20 --budget 2\n  labctl run sample --detach --until 07:00\n  labctl run sample --until-clear --repeat 50\n  labctl run --replay b7k2 --stack harper-5"
    )]
    Run(Box<run::Args>),
    /// Run a batch's remaining trials, or further repeats. If it is already running, add workers to it
    Resume(resume::Args),
    /// Stop a running batch, or give up one that is not running
    Cancel(cancel::Args),
    /// Save the work of workers whose labctl has died or whose ledger is lost, and remove them
    Gc(gc::Args),
    /// Delete a batch, with its results and the files that only it used
    #[command(after_help = "Examples:\n  labctl rm b7k2 --dry-run\n  labctl rm b7k2")]
    Rm(rm::Args),
    /// Rebuild a damaged or lost ledger, restore damaged inputs, and say what cannot be mended
    Repair,
    /// List the lab's batches, or give one a name
    #[command(after_help = "Examples:\n  labctl batches\n  labctl batches name latest tuesday")]
    Batches(batches::Args),
    /// List a batch's attempts with their verdicts, and its pass rates
    #[command(
        after_help = "Examples:\n  labctl results --verdict fail\n  labctl results --all --rates\n  labctl results --min-pass-rate 80%"
    )]
    Results(results::Args),
    /// Show one attempt or batch in full
    Show(show::Args),
    /// Tell whether one batch, or one variant of a plan, does better than another
    #[command(
        after_help = "Examples:\n  labctl compare plain with-hints\n  labctl compare b7k2 b9x4 --fail-on-regression\n  labctl compare plain with-hints --measure cost"
    )]
    Compare(compare::Args),
    /// Show which assignments each agent passes often enough, by difficulty and Harper version
    Tiers(tiers::Args),
    /// Write a batch's report as one HTML file or as Markdown
    #[command(after_help = "Examples:\n  labctl report --out night.html\n  labctl report --format markdown")]
    Report(report::Args),
    /// Serve a live dashboard of the results, with a JSON API and metrics
    Serve(serve::Args),
    /// Write results as CSV, JSON, JSON Lines, JUnit XML or a new lab, or copy them into a Harper database
    #[command(
        after_help = "Examples:\n  labctl export --all --out attempts.csv\n  labctl export --format junit\n  labctl export --format lab --out ../for-review\n  labctl export --all --harper https://records.example:9925"
    )]
    Export(export::Args),
    /// Find out why a batch went as it did: read its attempts, and make findings with checked quotes
    #[command(
        after_help = "Examples:\n  labctl review\n  labctl review --agent claude-code --batch-budget 10 --workers 5"
    )]
    Review(Box<review::Args>),
    /// List the findings of reviews and notes, decide about them, or export them for tickets
    #[command(
        after_help = "Examples:\n  labctl findings --state open\n  labctl findings reject f3a9 --reason 'the assignment asks for it'\n  labctl findings fixed f07c --by today patched\n  labctl findings export --out findings.md"
    )]
    Findings(findings::Args),
    /// Have an agent draft changes to the guidance from the findings, test them, and write a patch if one helps
    #[command(
        after_help = "Examples:\n  labctl init example && labctl improve example\n  labctl improve docs --dry-run\n  labctl improve docs --batch-budget 200 --until 07:00 --detach"
    )]
    Improve(Box<improve::Args>),
    /// Record something that you noticed about an attempt, for reports to list as a finding
    #[command(
        after_help = "Example:\n  labctl note a4k2 --class doc-gap 'nothing says that config.yaml replaces the defaults'"
    )]
    Note(note::Args),
    /// Grade saved work again with the lab's present checks; earlier verdicts stay on record
    Regrade(regrade::Args),
    /// Set an attempt's verdict by hand; earlier verdicts stay on record
    #[command(after_help = "Example:\n  labctl override a4k2 pass --reason 'the check was wrong'")]
    Override(override_verdict::Args),
    /// Copy labctl's built-in files into the lab for you to edit, overwriting nothing
    #[command(
        after_help = "Examples:\n  labctl init\n  labctl init assignment search\n  labctl init --from docker-compose.yml --stack shop"
    )]
    Init(init::Args),
    /// Print a worker's Compose file or Kubernetes manifests, with secrets masked
    #[command(
        after_help = "Examples:\n  labctl render --set workspace_memory=8g\n  labctl render --diff\n  labctl render --runtime kubernetes"
    )]
    Render(render::Args),
    /// Check the lab's templates, stacks, assignments, agents and plans for mistakes
    Lint(lint::Args),
    /// Test assignments' checks: the solution must pass, and untouched or wrong work must fail
    Validate(validate::Args),
    /// Try the lab's present checks in a worker that `labctl up` started, and record nothing
    #[command(after_help = "Example:\n  labctl up --assignment crud\n  labctl check 1 --watch")]
    Check(check::Args),
    /// Check that this machine can run workers, and say how to mend each problem
    Doctor(doctor::Args),
    #[command(flatten)]
    Manual(manual::ManualCommand),
}

/// Runs labctl. Runtimes start this same program for internal helper commands, which bypass clap.
pub fn main() -> ExitCode {
    crate::process::limit_heaps();
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    let result = match runtime::HelperCommand::parse(&arguments) {
        Some(helper) => runtime::run_helper(&helper),
        None => dispatch(Cli::parse()).map(|status| status as i32),
    };
    let status = result.unwrap_or_else(|error| {
        ui::print_error(&error);
        ExitStatus::for_error(error.kind()) as i32
    });
    ExitCode::from(status as u8)
}

fn dispatch(cli: Cli) -> Result<ExitStatus> {
    let invocation = Invocation { lab: Lab::open(&cli.lab)?, json: cli.json, runtime: cli.runtime };
    match cli.command {
        Command::Up(args) => up::run(&invocation, args),
        Command::Ps(args) => ps::run(&invocation, &args),
        Command::Exec(args) => exec::exec(&invocation, args),
        Command::Shell(target) => exec::shell(&invocation, &target),
        Command::Logs(args) => logs::run(&invocation, &args),
        Command::Cp(args) => cp::run(&invocation, &args),
        Command::Forward(args) => forward::run(&invocation, &args),
        Command::Send(args) => send::run(&invocation, &args),
        Command::Messages(args) => messages::run(&invocation, &args),
        Command::Down(args) => down::run(&invocation, &args),
        Command::Run(args) => run::run(invocation, *args),
        Command::Resume(args) => resume::run(&invocation, &args),
        Command::Cancel(args) => cancel::run(&invocation, &args),
        Command::Gc(args) => gc::run(&invocation, &args),
        Command::Rm(args) => rm::run(&invocation, &args),
        Command::Repair => repair::run(&invocation),
        Command::Results(args) => results::run(&invocation, &args),
        Command::Show(args) => show::run(&invocation, &args),
        Command::Compare(args) => compare::run(&invocation, &args),
        Command::Tiers(args) => tiers::run(&invocation, &args),
        Command::Report(args) => report::run(&invocation, &args),
        Command::Serve(args) => serve::run(invocation, &args),
        Command::Export(args) => export::run(&invocation, &args),
        Command::Batches(args) => batches::run(&invocation, &args),
        Command::Review(args) => review::run(&invocation, *args),
        Command::Findings(args) => findings::run(&invocation, args),
        Command::Improve(args) => improve::run(invocation, *args),
        Command::Note(args) => note::run(&invocation, &args),
        Command::Regrade(args) => regrade::run(&invocation, &args),
        Command::Override(args) => override_verdict::run(&invocation, &args),
        Command::Init(args) => init::run(&invocation, &args),
        Command::Render(args) => render::run(&invocation, args),
        Command::Lint(args) => lint::run(&invocation, &args),
        Command::Manual(command) => manual::run(&command),
        Command::Validate(args) => validate::run(&invocation, args),
        Command::Check(args) => check::run(&invocation, &args),
        Command::Doctor(args) => doctor::run(&invocation, args),
    }
}
