//! The programs that can work on an assignment.

mod claude_code;
mod codex;
mod definition;
mod transcript;

pub use definition::Definition;
pub use transcript::{Entry, Format, Transcript};

use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::{Assignment, Policy, Selection};
use crate::model::Prices;
use crate::stack::{Additions, Provider};

#[derive(Clone, Debug)]
pub enum Agent {
    /// Hands in the assignment's own solution.
    Reference,
    /// Does nothing, to show what the checks make of untouched work.
    None,
    Program(Box<Program>),
    /// Hands in these files, for proving an assignment.
    Files(FileSet),
    /// A person or an outside program, in a worker from `up`.
    Operator,
}

/// A definition as one variant uses it.
#[derive(Clone, Debug)]
pub struct Program {
    pub definition: Definition,
    model: Option<String>,
    base_url: Option<String>,
    prices: Option<Prices>,
}

/// What an agent does in a workspace, in this order.
#[derive(Default)]
pub struct Turn {
    pub work: FileSet,
    pub supplies: FileSet,
    /// A shell script. It gets the prompt on stdin.
    pub script: Option<String>,
    pub environment: Vec<(String, String)>,
}

impl Agent {
    pub fn of(selection: &Selection, lab_files: &FileSet) -> Result<Self> {
        let definition = match (selection.agent.as_deref(), &selection.agent_command) {
            (Some(_), Some(_)) => return Err(Error::bad_input("give either `agent` or `agent-command`, not both")),
            (None, Some(script)) if script.trim().is_empty() => {
                return Err(Error::bad_input("--agent-command is empty"));
            }
            (None, Some(script)) => Definition::of_command(script)?,
            (None | Some("reference"), None) => return Ok(Self::Reference),
            (Some("none"), None) => return Ok(Self::None),
            (Some(name), None) => Definition::read(lab_files, name)?.ok_or_else(|| {
                let files = lab_files.folder("agents");
                Error::unknown(
                    "agent",
                    name,
                    files.iter().filter_map(|(file, _)| file.strip_suffix(".yaml")).chain(["reference", "none"]),
                )
            })?,
        };
        let Selection { model, base_url, prices, .. } = selection.clone();
        Ok(Self::Program(Box::new(Program { definition, model, base_url, prices })))
    }

    pub fn definition(&self) -> Option<&Definition> {
        if let Self::Program(program) = self { Some(&program.definition) } else { None }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Reference | Self::Files(_) => "reference",
            Self::None => "none",
            Self::Program(program) => &program.definition.name,
            Self::Operator => "operator",
        }
    }

    /// What tells this agent from another of the same name.
    pub fn version(&self) -> String {
        let Self::Program(program) = self else {
            return format!("{} in labctl {}", self.name(), env!("CARGO_PKG_VERSION"));
        };
        let facts = [
            Some(format!("{} sha256:{}", self.name(), program.definition.digest)),
            program.model.as_ref().map(|model| format!("model {model}")),
            self.provider().map(|provider| format!("at {}", provider.url)),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub fn is_built_in(&self) -> bool {
        matches!(self, Self::Reference | Self::None | Self::Files(_))
    }

    pub fn provider(&self) -> Option<Provider> {
        let Self::Program(program) = self else { return None };
        let provider = program.definition.provider.clone()?;
        Some(Provider { url: program.base_url.clone().unwrap_or(provider.url), ..provider })
    }

    /// The model that the variant names, if it names one.
    pub fn model(&self) -> Option<&str> {
        let Self::Program(program) = self else { return None };
        program.model.as_deref()
    }

    pub fn add_to(&self, additions: &mut Additions) {
        additions.install = self.definition().and_then(|definition| definition.install.clone());
        additions.provider = self.provider();
    }

    /// A local model may need no key.
    pub fn check_key(&self) -> Result<()> {
        let is_required = matches!(self, Self::Program(program) if program.base_url.is_none());
        self.provider()
            .map_or(Ok(()), |provider| provider.check_key(is_required).map_err(|error| error.about(self.name())))
    }

    pub fn check(&self, assignment: &Assignment, policy: &Policy) -> Result<()> {
        match self {
            Self::Reference if assignment.solution().is_empty() => {
                let error = Error::bad_input(format!(
                    "the assignment `{}` has no solution for the reference agent",
                    assignment.name
                ));
                Err(error.hint("add its solution/ folder, or choose another agent"))
            }
            Self::Program(program) if policy.budget.or(policy.batch_budget).is_some() => {
                let unknown = |hint| {
                    Err(Error::bad_input(format!(
                        "a budget cannot be kept, since the cost of `{}` is unknown",
                        self.name()
                    ))
                    .hint(hint))
                };
                match (program.definition.format, program.prices) {
                    (Format::Text, _) => unknown("labctl reads usage only from agents with a `format`"),
                    // Claude Code can stop itself, but says what it spent only if it ends by itself.
                    (format, None) if format == Format::Codex || policy.batch_budget.is_some() => {
                        unknown("give the model's --prices")
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    pub fn transcript(&self) -> Transcript {
        match self {
            Self::Program(program) => Transcript::new(program.definition.format, program.prices),
            _ => Transcript::default(),
        }
    }

    pub fn has_prices(&self) -> bool {
        matches!(self, Self::Program(program) if program.prices.is_some())
    }

    pub fn turn(&self, assignment: &Assignment) -> Turn {
        match (self, &assignment.solve) {
            (Self::Reference, Some(script)) => {
                let mut supplies = FileSet::default();
                supplies.mount("solution", &assignment.solution());
                let environment = vec![("LABCTL_SOLVE".into(), script.clone())];
                Turn {
                    supplies,
                    script: Some(r#"exec "$LABCTL_SUPPLIES/solution/$LABCTL_SOLVE""#.into()),
                    environment,
                    ..Turn::default()
                }
            }
            (Self::Reference, None) => Turn { work: assignment.solution(), ..Turn::default() },
            (Self::Files(files), _) => Turn { work: files.clone(), ..Turn::default() },
            (Self::Program(program), _) => {
                let own = program
                    .definition
                    .environment
                    .iter()
                    .map(|(name, value)| (name.clone(), crate::yaml::text_of(value)));
                let environment =
                    own.chain(program.model.iter().map(|model| ("LABCTL_MODEL".into(), model.clone()))).collect();
                Turn { script: Some(program.definition.command.clone()), environment, ..Turn::default() }
            }
            (Self::None | Self::Operator, _) => Turn::default(),
        }
    }
}
