//! The agents that can work on an assignment.
//!
//! Most are programs, defined in `agents/NAME.yaml`. A few are built in, and only hand in files that already exist.

mod claude_code;
mod codex;
mod definition;
mod entry;
mod guidance_places;
mod output_reader;
mod output_times;
mod program;
mod step;
mod totals;
mod traffic;
mod transcript;

pub use definition::AgentDefinition;
pub use entry::{Entry, EntryKind};
pub use guidance_places::GuidancePlaces;
pub use output_reader::OutputReader;
pub use output_times::{OutputMark, TIMES_FILE};
pub use step::{NumberedEntry, Step, StepUsage};
pub use traffic::{TRAFFIC_FILE, last_message as last_message_in_traffic};
pub use transcript::{OUTPUT_FILE, PROMPT_FILE, Transcript};

use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::{Assignment, BatchPolicy, Selection, read_prices};
use crate::model::{PriceList, TranscriptFormat};
use crate::stack::{ModelProvider, Stack, StackAdditions};
use program::Program;

/// Who or what does the work in an attempt.
#[derive(Clone, Debug)]
pub enum Agent {
    /// Hands in the assignment's own solution.
    Reference,
    /// Does nothing, to show what the checks make of untouched work.
    None,
    /// A program that runs in the workspace, such as Claude Code.
    Program(Box<Program>),
    /// Hands in these files. `validate` uses it to try the checks on a wrong solution.
    Files(FileSet),
    /// Hands in work that exists already, from `run --submission`.
    Submission(FileSet),
    /// Hands in the saved work of an earlier attempt, for `run --replay`. Each trial says which.
    Replay,
    /// A person or an outside program, in a worker that `labctl up` started.
    Operator,
}

/// What labctl puts into a workspace, and then runs there, to give an agent its turn.
#[derive(Default)]
pub struct TurnInputs {
    /// Files to copy into the work folder.
    pub work: FileSet,
    /// Files to copy into `$LABCTL_SUPPLIES`, labctl's own folder in the workspace, which is not part of the work.
    pub supplies: FileSet,
    /// The shell script to run, if there is one. It gets the prompt on stdin.
    pub script: Option<String>,
    /// The script's environment variables, by name.
    pub environment: Vec<(String, String)>,
}

impl Agent {
    /// The agent that a variant has chosen. With no choice, that is the reference agent.
    pub fn from_selection(selection: &Selection, lab_files: &FileSet) -> Result<Self> {
        if selection.is_replay {
            return Ok(Self::Replay);
        }
        if selection.submission.is_some() {
            return Ok(Self::Submission(lab_files.folder(&selection.submission_folder())));
        }
        let definition = match (selection.agent.as_deref(), &selection.agent_command) {
            (Some(_), Some(_)) => return Err(Error::bad_input("give either `agent` or `agent-command`, not both")),
            (None, Some(script)) if script.trim().is_empty() => {
                return Err(Error::bad_input("--agent-command is empty"));
            }
            (None, Some(script)) => AgentDefinition::from_command(script)?,
            (None | Some("reference"), None) => return Ok(Self::Reference),
            (Some("none"), None) => return Ok(Self::None),
            (Some(name), None) => {
                AgentDefinition::read(lab_files, name)?.ok_or_else(|| unknown_agent(lab_files, name))?
            }
        };
        let Selection { model, base_url, prices, .. } = selection.clone();
        let prices = PriceList::new(&read_prices(lab_files)?, prices, model.as_deref());
        Ok(Self::Program(Box::new(Program { definition, model, base_url, prices })))
    }

    pub fn definition(&self) -> Option<&AgentDefinition> {
        if let Self::Program(program) = self { Some(&program.definition) } else { None }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Reference | Self::Files(_) => "reference",
            Self::Submission(_) => "submission",
            Self::Replay => "replay",
            Self::None => "none",
            Self::Program(program) => &program.definition.name,
            Self::Operator => "operator",
        }
    }

    /// A line that tells this agent from another of the same name: its file's digest, its model and its provider.
    pub fn version(&self) -> String {
        if let Self::Submission(files) = self {
            return format!("{} sha256:{}", self.name(), files.digest().unwrap_or_default());
        }
        let Self::Program(program) = self else {
            return format!("{} in labctl {}", self.name(), env!("CARGO_PKG_VERSION"));
        };
        let mut version = format!("{} sha256:{}", self.name(), program.definition.digest);
        if let Some(model) = &program.model {
            version += &format!(", model {model}");
        }
        if let Some(provider) = self.provider() {
            version += &format!(", at {}", provider.url);
        }
        version
    }

    /// The part of a stored [`Self::version`] that names the program, without the model and the provider.
    pub fn program_in_version(version: &str) -> &str {
        version.split_once(", ").map_or(version, |(program, _)| program)
    }

    /// Whether labctl itself does this agent's work.
    pub fn is_built_in(&self) -> bool {
        self.only_hands_in_files() || matches!(self, Self::None)
    }

    /// Whether it hands in existing work, which the services have not loaded.
    pub fn only_hands_in_files(&self) -> bool {
        matches!(self, Self::Reference | Self::Files(_) | Self::Submission(_) | Self::Replay)
    }

    /// The API that the agent reaches its model through, at the variant's base URL if it has one.
    pub fn provider(&self) -> Option<ModelProvider> {
        let Self::Program(program) = self else { return None };
        program.provider()
    }

    /// The model that the variant names, if it names one.
    pub fn model(&self) -> Option<&str> {
        let Self::Program(program) = self else { return None };
        program.model.as_deref()
    }

    /// Records what a stack must add for this agent: its install script, its provider and its meter.
    pub fn add_requirements_to(&self, additions: &mut StackAdditions, policy: &BatchPolicy) {
        let Self::Program(program) = self else { return };
        additions.install = program.definition.install.clone();
        additions.provider = program.provider();
        additions.meter = program.meter_settings(policy);
    }

    /// Fails if the provider's API key is malformed or missing. With a base URL it may be missing, since a local model
    /// may need none.
    pub fn check_key(&self) -> Result<()> {
        let Some(provider) = self.provider() else { return Ok(()) };
        let is_required = matches!(self, Self::Program(program) if program.base_url.is_none());
        if is_required {
            provider.require_key().map_err(|error| error.about(self.name()))?;
        }
        provider.check_key().map_err(|error| error.about(self.name()))
    }

    /// Fails if this agent cannot work on `assignment`, or cannot be held to the budgets in `policy`.
    pub fn check(&self, assignment: &Assignment, stack: &Stack, policy: &BatchPolicy) -> Result<()> {
        match self {
            Self::Reference if assignment.solution().is_empty() => {
                let message = format!("the assignment `{}` has no solution for the reference agent", assignment.name);
                Err(Error::bad_input(message).hint("add its solution/ folder, or choose another agent"))
            }
            Self::Program(program) => program.check_model().and_then(|()| program.check_budgets(stack, policy)),
            _ => Ok(()),
        }
    }

    /// A new reader for this agent's output.
    pub fn output_reader(&self) -> OutputReader {
        let Self::Program(program) = self else { return OutputReader::default() };
        OutputReader::new(program.definition.format, program.prices.of(program.model.as_deref()))
    }

    /// Whether its requests to its model pass a gateway that meters them.
    pub fn is_metered_in(&self, stack: &Stack) -> bool {
        matches!(self, Self::Program(program) if program.is_metered_in(stack))
    }

    /// Whether its output is in a format that can give its tokens and its cost.
    pub fn reports_usage(&self) -> bool {
        self.definition().is_some_and(|definition| definition.format != TranscriptFormat::Text)
    }

    /// Whether labctl can work out what it spends.
    pub fn is_priced_in(&self, stack: &Stack) -> bool {
        matches!(self, Self::Program(program) if program.is_priced_in(stack))
    }

    /// What to copy in and run for this agent to work on `assignment`.
    pub fn turn_inputs(&self, assignment: &Assignment) -> TurnInputs {
        match self {
            Self::Reference => reference_turn(assignment),
            Self::Files(files) | Self::Submission(files) => TurnInputs { work: files.clone(), ..TurnInputs::default() },
            Self::Program(program) => {
                let script = Some(program.definition.command.clone());
                TurnInputs { script, environment: program.environment(), ..TurnInputs::default() }
            }
            Self::None | Self::Operator | Self::Replay => TurnInputs::default(),
        }
    }
}

/// The reference agent's turn: it runs the assignment's `solve` script if there is one, and else copies the solution.
fn reference_turn(assignment: &Assignment) -> TurnInputs {
    let Some(solve_script) = &assignment.solve else {
        return TurnInputs { work: assignment.solution(), ..TurnInputs::default() };
    };
    let mut supplies = FileSet::default();
    // The solution of a Harbor task is at a place of its own, and only the script that starts it is needed here.
    let solution =
        if assignment.harbor.is_some() { assignment.solution().without("files") } else { assignment.solution() };
    supplies.insert_all("solution", &solution);
    TurnInputs {
        supplies,
        script: Some(r#"exec "$LABCTL_SUPPLIES/solution/$LABCTL_SOLVE""#.into()),
        environment: vec![("LABCTL_SOLVE".into(), solve_script.clone())],
        ..TurnInputs::default()
    }
}

/// The error for a name that no agent has, with the names that there are.
fn unknown_agent(lab_files: &FileSet, name: &str) -> Error {
    let files = lab_files.folder("agents");
    let defined = files.iter().filter_map(|(file, _)| file.strip_suffix(".yaml"));
    Error::unknown("agent", name, defined.chain(["reference", "none"]))
}
