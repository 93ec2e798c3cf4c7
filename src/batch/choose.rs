//! Chooses the runtime that a batch's workers run on. That is done once, before anything starts.

use super::{BatchDraft, RuntimeFactory, owning_lab};
use crate::agent::Agent;
use crate::attempt::Condition;
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::lab::{Lab, Setup};
use crate::model::{LabId, RuntimeKind};
use crate::runtime::RuntimeInfo;
use crate::stack::WorkerIdentity;

/// The runtimes that are tried when none is named, from the best isolated to the least.
const PREFERENCE_ORDER: [RuntimeKind; 3] = [RuntimeKind::Docker, RuntimeKind::Bubblewrap, RuntimeKind::Process];

/// A runtime that answers, and that accepts all of a batch's stacks.
#[derive(Clone)]
pub struct RuntimeChoice {
    pub kind: RuntimeKind,
    /// What the runtime said about itself.
    pub probe: RuntimeInfo,
    /// The better runtimes that could not be used, each with the reason.
    pub passed_over: Vec<(RuntimeKind, Error)>,
}

impl RuntimeChoice {
    /// If labctl has fallen back to a weaker runtime than Docker, says why, and what is lost by that.
    pub fn warning(&self) -> Option<String> {
        let consequence = match self.kind {
            RuntimeKind::Docker | RuntimeKind::Kubernetes => return None,
            RuntimeKind::Bubblewrap => {
                "Workers are still cut off from the network, your files and each other, but they run this machine's programs, not pinned images"
            }
            RuntimeKind::Process => {
                "There is no sandbox: a worker can read your files, the hidden checks and the other workers, and can reach the network"
            }
        };
        if self.passed_over.is_empty() {
            return None;
        }
        let reasons = join_messages(self.passed_over.iter().map(|(_, error)| error));
        Some(format!("using the {} runtime, because {reasons}. {consequence}.", self.kind))
    }
}

/// Chooses the runtime for `draft`. One that is `named`, or else one that its stacks ask for, is the only one tried.
/// Otherwise the choice is the first in [`PREFERENCE_ORDER`] that works.
pub fn choose(
    lab: &Lab,
    make_runtime: RuntimeFactory,
    draft: &BatchDraft,
    named: Option<RuntimeKind>,
) -> Result<RuntimeChoice> {
    let setups = draft.stacks();
    // These runtimes create nothing, so they need not have the lab's real id.
    let runtime_of = |kind| make_runtime(kind, owning_lab(lab, LabId::generate()));
    let try_runtime = |kind| -> Result<RuntimeChoice> {
        let runtime = runtime_of(kind);
        let info = runtime.probe()?;
        for setup in &setups {
            runtime.accepts(&setup.stack.render(&WorkerIdentity::sample())?)?;
        }
        Ok(RuntimeChoice { kind, probe: info, passed_over: Vec::new() })
    };
    if let Some(kind) = named {
        return try_runtime(kind);
    }
    if let Some(kind) = runtime_named_by_stacks(&setups)? {
        return try_runtime(kind);
    }

    let mut passed_over = Vec::new();
    for kind in PREFERENCE_ORDER {
        let error = match try_runtime(kind) {
            Ok(choice) => {
                if kind == RuntimeKind::Process && !draft.conditions.iter().all(is_safe_without_sandbox) {
                    let reasons = join_messages(passed_over.iter().map(|(_, error)| error));
                    let mut error = Error::bad_input(format!("there is no sandbox for this agent: {reasons}"))
                        .hint("mend one of those, or pass --no-sandbox to let the agent run with your own rights");
                    for (kind, cause) in &passed_over {
                        if let Some(remedy) = cause.hint_text() {
                            error = error.note(format!("for {kind}: {remedy}"));
                        }
                    }
                    return Err(error);
                }
                return Ok(RuntimeChoice { passed_over, ..choice });
            }
            Err(error) => error,
        };
        // A mistake in the operator's input is no reason to fall back. Nor is a failure when Docker hosts are listed.
        if kind == RuntimeKind::Docker
            && (error.kind() == ErrorKind::BadInput || runtime_of(RuntimeKind::Docker).placement().is_some())
        {
            return Err(error);
        }
        passed_over.push((kind, error));
    }

    // None works. Docker's error is the main one, and the others are notes on it.
    let (_, mut error) = passed_over.remove(0);
    for (kind, other) in &passed_over {
        error = error.note(format!("the {kind} runtime cannot be used either: {}", other.message()));
    }
    Err(error)
}

/// The runtime that the stacks ask for, if they ask for one. Fails if they disagree.
fn runtime_named_by_stacks(setups: &[&Setup]) -> Result<Option<RuntimeKind>> {
    let first = &setups[0].stack;
    if let Some(other) = setups.iter().find(|setup| setup.stack.runtime != first.runtime) {
        let message = format!("the stacks `{}` and `{}` ask for different runtimes", first.name, other.stack.name);
        return Err(Error::bad_input(message).hint("a batch has one runtime; choose it with --runtime"));
    }
    Ok(first.runtime)
}

fn join_messages<'a>(errors: impl Iterator<Item = &'a Error>) -> String {
    errors.map(Error::message).collect::<Vec<_>>().join(", and ")
}

/// Whether nothing runs but what the lab's own files say, or what the operator types into a worker that has no
/// assignment and no saved work.
fn is_safe_without_sandbox(condition: &Condition) -> bool {
    let is_blank =
        matches!(condition.agent, Agent::Operator) && condition.setup.assignment.is_none() && condition.from.is_none();
    is_blank || (condition.agent.is_built_in() && !matches!(condition.agent, Agent::Submission(_) | Agent::Replay))
}
