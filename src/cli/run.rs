//! `labctl run` makes a batch of trials from a plan file and flags, and runs it.
//!
//! Every flag is also a key of a plan, so the flags are gathered into a [`Plan`] that overrides the file's.

use super::invocation::is_no_sandbox_set;
use super::options::{AgentAccessFlags, StackFlags};
use super::run_batch::{self, RunMode};
use super::{ExitStatus, Invocation, dry_run};
use crate::batch::BatchDraft;
use crate::diagnostic::Result;
use crate::lab::{MAX_WORKERS, Plan};
use crate::ledger::BatchKind;
use crate::model::{Dollars, Prices, RuntimeKind, Share, Size, Span};
use crate::runtime::Docker;
use crate::statistics::Measure;

#[derive(clap::Args)]
pub struct Args {
    /// A plan file that says what to run: its name in plans/, or its path. Flags override what it says
    plan: Option<String>,
    /// A name for the batch, which any command then takes in place of its id
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// How many agents work at once, each in a worker of its own [default: 1, or the sum of `slots` if the lab lists
    /// Docker hosts in hosts.yaml]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    #[command(flatten)]
    stack: StackFlags,
    /// The task for the agents: an assignment's name or folder, the folder of a task written for the Harbor tool, a
    /// folder of either, or a pattern such as 'tasks/git-*'; may be repeated [default: crud]
    #[arg(long, short, value_name = "NAME")]
    assignment: Vec<String>,
    /// Run only the assignments with these names, such as 'git-*' or a,b,c; may be repeated
    #[arg(long, value_name = "NAMES")]
    only: Vec<String>,
    /// Leave out the assignments with these names; may be repeated
    #[arg(long, value_name = "NAMES")]
    except: Vec<String>,
    /// How many trials to run of each assignment, under each variant of the plan [default: the number of workers]
    #[arg(long, value_name = "K")]
    repeat: Option<u32>,
    /// How many extra workers may be started early, so that the next trials need not wait [default: 1.5 times the
    /// number of workers; 0 for the agents `reference` and `none`, and on Kubernetes]
    #[arg(long, value_name = "N")]
    warm: Option<u32>,
    #[command(flatten)]
    access: AgentAccessFlags,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    experiment: ExperimentFlags,
    #[command(flatten)]
    limits: LimitFlags,
    /// How many times a trial is tried again after a failure of its worker or of the model's provider [default: 2]
    #[arg(long, value_name = "N", help_heading = "Unattended")]
    retries: Option<u32>,
    /// Start no attempt after this time of day or duration, such as 07:00 or 8h
    #[arg(long, value_name = "TIME", help_heading = "Unattended")]
    until: Option<String>,
    /// When the batch pauses or ends, send a JSON summary to this shell command's stdin, or POST it to this URL
    #[arg(long, value_name = "SH|URL", help_heading = "Unattended")]
    notify: Option<String>,
    /// Exit with status 3 if the pass rate is below RATE, such as 80%
    #[arg(long, value_name = "RATE", help_heading = "Unattended")]
    min_pass_rate: Option<Share>,
    /// Run in the background, and print the batch's id
    #[arg(long, short, help_heading = "Unattended")]
    detach: bool,
    /// List the trials in the order in which they would run, estimate their time and cost, and start nothing
    #[arg(long, help_heading = "Unattended")]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Experiments")]
struct ExperimentFlags {
    /// Stop as soon as each variant's comparison with the first is decided. --repeat is then the cap [default cap: 50]
    #[arg(long)]
    until_clear: bool,
    /// What the variants are compared by. For all but `pass` less is better, and a failure is worse than any pass
    /// [default: pass]
    #[arg(long, value_name = "MEASURE")]
    measure: Option<Measure>,
    /// Add a variant that lacks this page, hint or skill, to learn what it is worth; may be repeated
    #[arg(long, value_name = "NAME")]
    ablate: Vec<String>,
    /// Grade this batch's saved work as a new batch, with no agent; usually with another --stack or --set
    #[arg(long, value_name = "BATCH")]
    replay: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitFlags {
    /// Stop an agent that has worked for this long, such as 90s or 1h [default: the assignment's, else 30m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Stop an agent that has printed nothing for this long [default: no limit]
    #[arg(long, value_name = "DURATION")]
    idle_timeout: Option<Span>,
    /// Stop an agent whose worker takes more disk space than this [default: 10g]
    #[arg(long, value_name = "SIZE")]
    max_disk: Option<Size>,
    /// Stop an agent that has printed more than this [default: 256m]
    #[arg(long, value_name = "SIZE")]
    max_output: Option<Size>,
    /// Start no attempt while less disk space than this is free [default: 512m]
    #[arg(long, value_name = "SIZE")]
    min_free_disk: Option<Size>,
    /// Start no attempt while less memory than this is free [default: 256m]
    #[arg(long, value_name = "SIZE")]
    min_free_memory: Option<Size>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Agent")]
struct AgentFlags {
    /// The agent: claude-code, codex, gemini-cli, opencode, copilot-cli, mini-swe-agent, or one in the lab's agents/.
    /// `reference` copies in the assignment's solution, and `none` does nothing [default: reference]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Use this shell command as the agent. It runs in the worker, with the prompt on stdin
    #[arg(long, value_name = "SH", conflicts_with = "agent")]
    agent_command: Option<String>,
    /// Grade the work in this folder, in place of running an agent; may be repeated, and each is a variant
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["agent", "agent_command"])]
    submission: Vec<String>,
    /// The model that the agent uses [default: the agent's own choice]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Send the agent's model requests to this API instead, such as another provider's or a local model's
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model's prices, in dollars for a million input, cached and output tokens [default: those in the lab's
    /// prices.yaml]
    #[arg(long, value_name = "INPUT,CACHED,OUTPUT")]
    prices: Option<Prices>,
    /// Stop an agent that has spent this many dollars in one attempt
    #[arg(long, value_name = "DOLLARS")]
    budget: Option<Dollars>,
    /// Stop the batch when its agents have spent this many dollars in all
    #[arg(long, value_name = "DOLLARS")]
    batch_budget: Option<Dollars>,
    /// How many tries an agent gets in one worker; after each failure it is told which criteria failed [default: 1]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Send each note that an agent leaves to the other working agents of the same batch and variant
    #[arg(long)]
    share_notes: bool,
}

impl Args {
    /// Returns `plan` with these flags in place of its own values for them.
    fn apply_to(self, plan: Plan) -> Plan {
        let plan = self.stack.apply_to(plan);
        let plan = self.access.apply_to(plan);
        let plan = self.agent.apply_to(plan);
        let plan = self.limits.apply_to(plan);
        let ExperimentFlags { until_clear, measure, ablate, replay } = self.experiment;
        Plan {
            until_clear,
            measure,
            ablate,
            replay,
            name: self.name,
            workers: self.workers,
            assignments: self.assignment,
            only: self.only,
            except: self.except,
            repeat: self.repeat,
            warm: self.warm,
            retries: self.retries,
            until: self.until,
            notify: self.notify,
            min_pass_rate: self.min_pass_rate,
            detach: self.detach,
            dry_run: self.dry_run,
            ..plan
        }
    }
}

impl LimitFlags {
    fn apply_to(self, plan: Plan) -> Plan {
        let Self { timeout, idle_timeout, max_disk, max_output, min_free_disk, min_free_memory } = self;
        Plan { timeout, idle_timeout, max_disk, max_output, min_free_disk, min_free_memory, ..plan }
    }
}

impl AgentFlags {
    fn apply_to(self, plan: Plan) -> Plan {
        let Self {
            agent,
            agent_command,
            submission: submissions,
            model,
            base_url,
            prices,
            budget,
            batch_budget,
            rounds,
            share_notes,
        } = self;
        Plan {
            agent,
            agent_command,
            submissions,
            model,
            base_url,
            prices,
            budget,
            batch_budget,
            rounds,
            share_notes,
            ..plan
        }
    }
}

pub fn run(mut invocation: Invocation, args: Args) -> Result<ExitStatus> {
    let from_file = match &args.plan {
        Some(name) => Plan::read(&invocation.lab, name)?,
        None => Plan::default(),
    };
    let mut plan = from_file.overridden_by(args.apply_to(invocation.base_plan()));
    // The plan file can ask for JSON too.
    invocation.json = plan.json;
    if plan.workers.is_none() {
        plan.workers = workers_on_listed_hosts(&invocation, &plan)?;
    }

    let lab = &invocation.lab;
    let draft = match &plan.replay {
        Some(given) => BatchDraft::for_replay(lab, &invocation.ledger()?, given, &plan)?,
        None => BatchDraft::read(lab, BatchKind::Run, plan.clone().with_default_assignment().resolve(lab)?)?,
    };
    let named_runtime = invocation.named_runtime(&plan, &draft)?;
    if plan.dry_run {
        return dry_run::run(&invocation, &draft);
    }
    draft.check_keys()?;
    let choice = invocation.choose_runtime(&draft, named_runtime)?;
    let workers = draft.settings.workers;
    let mode = if plan.detach { RunMode::Background } else { RunMode::Foreground };
    invocation.as_runner(|runner| {
        runner.recover_at_start(&*runner.runtime(choice.kind))?;
        let context = runner.create(draft, choice)?;
        run_batch::run(&invocation, runner, context, workers, mode)
    })
}

/// How many workers the Docker hosts in hosts.yaml have room for. `None` if the lab lists no hosts, or the plan or
/// the environment asks for another runtime.
pub fn workers_on_listed_hosts(invocation: &Invocation, plan: &Plan) -> Result<Option<u32>> {
    let named = plan.named_runtime()?;
    let no_sandbox = is_no_sandbox_set()?;
    let may_use_docker = match named {
        Some(kind) => kind == RuntimeKind::Docker,
        None => !no_sandbox,
    };
    if !may_use_docker {
        return Ok(None);
    }
    Ok(Docker::listed_slots(invocation.lab.root())?.map(|slots| slots.min(MAX_WORKERS as usize) as u32))
}
