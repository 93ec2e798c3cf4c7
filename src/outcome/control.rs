//! The controls of an attempt: runs of the same checks on work that is known to be sound.
//!
//! A control tells broken checks from work that breaks them. It costs a worker, so it is run only when a ruling asks
//! for it. The ledger stores [`Controls`] as JSON, so the names of the fields and variants in it must not change.

use super::CheckRun;
use crate::model::Time;
use serde::{Deserialize, Serialize};

/// The control for each kind of work. A field is `None` until a ruling has needed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    pub solution: Option<Control>,
    pub passed_work: Option<Control>,
    pub starter: Option<Control>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replayed_work: Option<Control>,
}

/// The answer to a request for a control.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// There is no such work.
    Missing,
    Ran(Box<CheckRun>),
}

/// The work that a control runs the checks on, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum ControlWork {
    /// The assignment's own solution.
    Solution,
    /// The work of any attempt that has passed these checks.
    PassedWork,
    /// The files that an agent starts with, untouched.
    Starter,
    /// In a replay, the same work on the stack that it was made on.
    ReplayedWork,
}

/// Asks for a control that a ruling cannot do without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlRequest {
    pub work: ControlWork,
    /// If set, a run that began before this timestamp will not do.
    pub not_before: Option<Time>,
}

impl ControlWork {
    /// The work as a message about the checks names it.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Solution => "the solution",
            Self::PassedWork => "work that has passed them",
            Self::Starter => "the untouched starter",
            Self::ReplayedWork => "the same work on its old stack",
        }
    }
}

impl Controls {
    pub fn get(&self, work: ControlWork) -> Option<&Control> {
        match work {
            ControlWork::Solution => self.solution.as_ref(),
            ControlWork::PassedWork => self.passed_work.as_ref(),
            ControlWork::Starter => self.starter.as_ref(),
            ControlWork::ReplayedWork => self.replayed_work.as_ref(),
        }
    }

    pub fn set(&mut self, work: ControlWork, control: Control) {
        let slot = match work {
            ControlWork::Solution => &mut self.solution,
            ControlWork::PassedWork => &mut self.passed_work,
            ControlWork::Starter => &mut self.starter,
            ControlWork::ReplayedWork => &mut self.replayed_work,
        };
        *slot = Some(control);
    }
}

/// Reads controls in such a way that `?` asks for one that has not been run.
pub(super) struct ControlLookup<'a> {
    pub controls: &'a Controls,
    /// Copied into each request.
    pub not_before: Option<Time>,
}

impl<'a> ControlLookup<'a> {
    /// The control's run, `None` if there is no such work, or the request for it if it has not been looked for.
    pub fn run(&self, work: ControlWork) -> Result<Option<&'a CheckRun>, ControlRequest> {
        match self.controls.get(work) {
            Some(Control::Ran(run)) => Ok(Some(run)),
            Some(Control::Missing) => Ok(None),
            None => Err(ControlRequest { work, not_before: self.not_before }),
        }
    }
}
