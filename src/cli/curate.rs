//! The subcommands of `labctl findings` that record what the operator has decided about a finding.

use super::Invocation;
use crate::diagnostic::{Error, Result};
use crate::ledger::{Curation, FixComparison, FixSide, Ledger};
use crate::model::{FindingId, FindingSeverity, FindingSource, FindingState, counted, normal_class};
use crate::report::{Comparison, ComparisonSide};
use crate::review::curate::{self, MAX_CLASS_CHARS, MAX_TEXT_CHARS, checked_text};
use crate::review::{Finding, FindingList};
use crate::ui;

#[derive(clap::Subcommand)]
pub enum CurateCommand {
    /// Say that findings are real
    Confirm(Chosen),
    /// Say that findings are wrong or do not matter. They stay rejected in later batches
    Reject {
        #[command(flatten)]
        chosen: Chosen,
        /// Why
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Mark findings as known issues, which need no more attention in the lab
    Known {
        #[command(flatten)]
        chosen: Chosen,
        /// The address or number of their ticket
        #[arg(long, value_name = "URL")]
        ticket: Option<String>,
    },
    /// Mark findings as fixed. One that a later batch shows again is flagged as returned
    Fixed {
        #[command(flatten)]
        chosen: Chosen,
        /// The comparison that shows the fix: its two sides, as `labctl compare` takes them
        #[arg(long, num_args = 2, value_names = ["A", "B"], required = true, action = clap::ArgAction::Set)]
        by: Vec<String>,
    },
    /// Take back the state that findings were given
    Reopen(Chosen),
    /// Change what a finding says
    Edit {
        /// The finding's id, or the start of it
        id: String,
        #[command(flatten)]
        edits: Edits,
    },
    /// Make findings count as one, in every batch
    Merge {
        /// The finding that keeps its id, its words and its state
        into: String,
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Take back a merge
    Split {
        /// The id of the finding that was merged into another
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Chosen {
    /// The findings' ids, or the starts of them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Edits {
    /// What is wrong
    #[arg(long)]
    text: Option<String>,
    /// doc-gap, doc-bug, developer-experience, api-behaviour, platform-limit, packaging, agent-error,
    /// unclear-assignment, lab-fault, or one of your own
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    #[arg(long)]
    severity: Option<FindingSeverity>,
    /// What to do about it
    #[arg(long, value_name = "TEXT")]
    recommendation: Option<String>,
    /// The address or number of its ticket
    #[arg(long, value_name = "URL")]
    ticket: Option<String>,
}

/// Makes the change, and prints the findings as they then are.
pub fn run(invocation: &Invocation, ledger: &Ledger, command: CurateCommand) -> Result<()> {
    let list = FindingList::of_lab(ledger)?;
    let find =
        |given: &[String]| given.iter().map(|given| Ok(list.find(given)?.id.clone())).collect::<Result<Vec<_>>>();
    let decide = |chosen: Chosen, decision: Curation| {
        let ids = find(&chosen.ids)?;
        curate::change(ledger, &ids, |curation| {
            curation.state = decision.state;
            curation.reason.clone_from(&decision.reason);
            curation.fixed_by.clone_from(&decision.fixed_by);
            curation.ticket = decision.ticket.clone().or(curation.ticket.take());
        })?;
        Ok::<_, Error>(ids)
    };
    let in_state = |state| Curation { state, ..Curation::default() };
    let changed = match command {
        CurateCommand::Confirm(chosen) => decide(chosen, in_state(FindingState::Confirmed))?,
        CurateCommand::Reopen(chosen) => decide(chosen, in_state(FindingState::Open))?,
        CurateCommand::Reject { chosen, reason } => {
            let reason = checked("reason", Some(reason))?;
            decide(chosen, Curation { reason, ..in_state(FindingState::Rejected) })?
        }
        CurateCommand::Known { chosen, ticket } => {
            decide(chosen, Curation { ticket: checked("ticket", ticket)?, ..in_state(FindingState::Known) })?
        }
        CurateCommand::Fixed { chosen, by } => {
            let fixed_by = Some(compare(invocation, ledger, &by[0], &by[1])?);
            decide(chosen, Curation { fixed_by, ..in_state(FindingState::Fixed) })?
        }
        CurateCommand::Edit { id, edits } => edit(ledger, find(&[id])?, edits)?,
        CurateCommand::Merge { into, chosen } => {
            let target = find(&[into])?;
            curate::merge(ledger, &target[0], &find(&chosen.ids)?)?;
            target
        }
        CurateCommand::Split { id } => {
            let own_id = list.find_id(&id)?;
            curate::split(ledger, &own_id)?;
            vec![own_id, list.find(&id)?.id.clone()]
        }
    };

    let mut findings = FindingList::of_lab(ledger)?.findings;
    findings.retain(|finding| changed.contains(&finding.id));
    if invocation.json {
        ui::print_json(&findings)
    } else {
        ui::findings::table(&findings)
    }
    findings.iter().for_each(warn_of_doubtful_fix);
    Ok(())
}

fn checked(field: &str, value: Option<String>) -> Result<Option<String>> {
    value.map(|value| checked_text(field, &value, MAX_TEXT_CHARS)).transpose()
}

fn edit(ledger: &Ledger, ids: Vec<FindingId>, edits: Edits) -> Result<Vec<FindingId>> {
    let text = checked("text", edits.text)?;
    let recommendation = checked("recommendation", edits.recommendation)?;
    let ticket = checked("ticket", edits.ticket)?;
    let class = edits.class.map(|class| checked_text("class", &normal_class(&class), MAX_CLASS_CHARS)).transpose()?;
    curate::change(ledger, &ids, |curation| {
        curation.text = text.clone().or(curation.text.take());
        curation.class = class.clone().or(curation.class.take());
        curation.severity = edits.severity.or(curation.severity);
        curation.recommendation = recommendation.clone().or(curation.recommendation.take());
        curation.ticket = ticket.clone().or(curation.ticket.take());
    })?;
    Ok(ids)
}

/// Runs the comparison, which must be possible, and returns what is kept of it.
fn compare(invocation: &Invocation, ledger: &Ledger, a: &str, b: &str) -> Result<FixComparison> {
    let [a, b] = ComparisonSide::find_both(ledger, [a, b], None)?;
    let conclusion = Comparison::of(&invocation.lab, ledger, a.clone(), b.clone(), &[], None)?.text;
    let since = ledger.batch(&b.batch)?.started_at;
    let [a, b] = [a, b].map(|ComparisonSide { name, batch, variant }| FixSide { name, batch, variant });
    Ok(FixComparison { a, b, conclusion, since })
}

/// Warns if the side that is said to have fixed a finding still shows it, or has not been reviewed.
fn warn_of_doubtful_fix(finding: &Finding) {
    let Some(FixComparison { b, .. }) = &finding.fixed_by else { return };
    let rates = finding
        .rates
        .iter()
        .filter(|rate| rate.batch == b.batch && b.variant.as_ref().is_none_or(|name| *name == rate.variant));
    match rates.map(|rate| rate.hits as usize).reduce(|sum, hits| sum + hits) {
        Some(0) => {}
        Some(hits) => ui::warn(&format!("`{}` still shows {} in {}", b.name, finding.id, counted(hits, "attempt"))),
        // No review looks for what only a note has said.
        None if finding.sources.iter().all(|source| *source == FindingSource::Note) => {}
        None => {
            let flag = if finding.sources.contains(&FindingSource::Pattern) { "" } else { " --agent NAME" };
            let command = format!("labctl review {}{flag}", b.batch);
            ui::warn(&format!("`{}` has not been reviewed for {}; `{command}` does that", b.name, finding.id));
        }
    }
}
