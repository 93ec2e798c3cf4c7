//! `labctl note` records a finding: something that the operator noticed about an attempt, which reports then list.

use super::{ExitStatus, Invocation};
use crate::diagnostic::Result;
use crate::review::curate::{MAX_CLASS_CHARS, MAX_TEXT_CHARS, checked_text};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The attempt's id, or the start of it, as `labctl results` lists it
    attempt: String,
    /// What you noticed. Reports group the attempts that have the same text as one finding
    text: String,
    /// A category of your choice for the finding, such as doc-gap
    #[arg(long, value_name = "NAME", default_value = "note")]
    class: String,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let class = &checked_text("class", &args.class, MAX_CLASS_CHARS)?;
    let text = &checked_text("text", &args.text, MAX_TEXT_CHARS)?;
    let ledger = invocation.ledger()?;
    let attempt = ledger.find_attempt(&args.attempt)?;
    ledger.add_finding(&attempt, class, text)?;
    if invocation.json {
        ui::print_json(&ledger.findings(&attempt)?);
    } else {
        ui::print(&ui::terminal_safe(&format!("noted {class} on {attempt}")));
    }
    Ok(ExitStatus::Done)
}
