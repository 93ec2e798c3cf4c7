//! Builds the command for one turn of an agent, and starts it in the workspace.
//!
//! The command does not run the agent until [`AgentProcess::begin`], so it can be started ahead of need.

use super::agent_process::AgentProcess;
use super::provision::prompt_file;
use super::worker::Worker;
use super::{Condition, guidance, harbor};
use crate::agent::TurnInputs;
use crate::diagnostic::{ErrorContext, Result};
use crate::runtime::Exec;
use std::os::fd::OwnedFd;

/// The parts of the command that differ from one round to the next.
pub struct Round {
    /// Counted from 1.
    pub number: u32,
    /// The id of the conversation that the agent is to continue, if an earlier round began one.
    pub conversation: Option<String>,
    /// The dollars that the earlier rounds have spent.
    pub spent: f64,
}

impl Round {
    pub const FIRST: Self = Self { number: 1, conversation: None, spent: 0.0 };
}

/// Starts the turn's script with the round's prompt as its input. Returns `None` for a turn that has no script.
pub fn start(condition: &Condition, worker: &Worker, turn: &TurnInputs, round: Round) -> Result<Option<AgentProcess>> {
    let Some(script) = &turn.script else { return Ok(None) };
    let script = &guidance::placed_before(script, condition, worker);
    let exec = match condition.setup.harbor() {
        Some(_) => harbor::agent::command(script),
        None => Exec::new(["sh", "-c", r#"exec sh -c "$0" <"$LABCTL_PROMPT""#, script]),
    };
    let mut exec = Exec { is_controlled_by_stdin: true, ..exec.run_as_agent(&worker.info) };
    exec.environment = labctl_variables(condition, worker, round);
    exec.environment.extend(turn.environment.iter().cloned());
    let (reader, control_pipe) = std::io::pipe().doing("make a pipe")?;
    let command = worker.command(&exec)?.input(OwnedFd::from(reader).into()).merge_stderr().start()?;
    Ok(Some(AgentProcess { command, control_pipe }))
}

/// The environment variables that labctl itself gives to an agent, by name.
fn labctl_variables(condition: &Condition, worker: &Worker, round: Round) -> Vec<(String, String)> {
    // The read-only folder in the workspace that has the prompt and the hints.
    let supplies = &worker.info.supplies;
    let mut variables = vec![
        ("LABCTL_SUPPLIES".into(), supplies.clone()),
        ("LABCTL_PROMPT".into(), format!("{supplies}/{}", prompt_file(round.number))),
    ];
    variables.extend(guidance::variables(&condition.setup.guidance, supplies));
    // When labctl knows the agent's prices, it enforces the budget itself.
    if let Some(budget) = worker.context.policy.budget
        && !condition.is_priced()
    {
        // An agent may take a budget of 0 for none at all.
        variables.push(("LABCTL_BUDGET".into(), format!("{:.4}", (budget.0 - round.spent).max(0.0001))));
    }
    if let Some(conversation) = round.conversation {
        variables.push(("LABCTL_CONVERSATION".into(), conversation));
    }
    variables
}
