//! `labctl findings` lists, shows and exports the lab's findings. `curate.rs` has its subcommands that change them.

use super::curate::{self, CurateCommand};
use super::{ExitStatus, Invocation, output};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::ledger::Ledger;
use crate::model::{FindingState, normal_class};
use crate::report::export::findings_as_markdown;
use crate::review::{Finding, FindingList};
use crate::ui;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<FindingsCommand>,
    #[command(flatten)]
    filter: FindingFlags,
}

#[derive(clap::Subcommand)]
enum FindingsCommand {
    /// Show one finding with its hit rates and its quotes
    Show {
        /// The finding's id, or the start of it
        id: String,
    },
    /// Write findings as Markdown, grouped by who must act. Fixed and rejected ones are left out, unless you name them
    Export {
        /// Only these findings
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        filter: FindingFlags,
        /// The file to write [default: stdout]
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    #[command(flatten)]
    Curate(CurateCommand),
}

#[derive(clap::Args)]
struct FindingFlags {
    /// Only what this batch shows; may be repeated [default: all batches]
    #[arg(long, value_name = "ID")]
    batch: Vec<String>,
    /// Only findings of these classes, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    class: Vec<String>,
    /// Only findings in these states, separated by commas
    #[arg(long, value_delimiter = ',')]
    state: Vec<FindingState>,
}

impl FindingFlags {
    fn read(&self, ledger: &Ledger) -> Result<FindingList> {
        let named = self.batch.iter().map(|given| ledger.find_batch(given)).collect::<Result<Vec<_>>>()?;
        let mut batches = ledger.batches_with_findings()?;
        batches.retain(|batch| named.is_empty() || named.contains(batch));
        let mut list = FindingList::of(ledger, &batches)?;
        let has_class = |finding: &Finding| {
            self.class.is_empty() || self.class.iter().any(|class| normal_class(class) == finding.class)
        };
        list.findings
            .retain(|finding| has_class(finding) && (self.state.is_empty() || self.state.contains(&finding.state)));
        Ok(list)
    }
}

pub fn run(invocation: &Invocation, args: Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let FindingFlags { batch, class, state } = &args.filter;
    if args.command.is_some() && !(batch.is_empty() && class.is_empty() && state.is_empty()) {
        return Err(Error::bad_input("--batch, --class and --state choose what is listed")
            .hint("for `export`, put them after that word"));
    }
    match args.command {
        None => print_list(invocation, &args.filter.read(&ledger)?),
        Some(FindingsCommand::Show { id }) => {
            let list = FindingList::of_lab(&ledger)?;
            let finding = list.find(&id)?;
            if invocation.json { ui::print_json(finding) } else { ui::findings::detail(finding) }
        }
        Some(FindingsCommand::Export { ids, filter, out }) => {
            let list = filter.read(&ledger)?;
            let mut chosen = ids.iter().map(|given| list.find(given)).collect::<Result<Vec<_>>>()?;
            if ids.is_empty() {
                let is_settled =
                    |finding: &Finding| matches!(finding.state, FindingState::Fixed | FindingState::Rejected);
                chosen.extend(list.findings.iter().filter(|finding| !filter.state.is_empty() || !is_settled(finding)));
            }
            let text = findings_as_markdown(&chosen)?;
            output::write(out.as_deref(), |out| out.write_all(text.as_bytes()).doing("write the findings"))?;
        }
        Some(FindingsCommand::Curate(command)) => curate::run(invocation, &ledger, command)?,
    }
    Ok(ExitStatus::Done)
}

fn print_list(invocation: &Invocation, list: &FindingList) {
    if invocation.json {
        ui::print_json(&list.findings);
    } else if list.findings.is_empty() {
        ui::print_stderr("There are no such findings. `labctl review` looks for them in a batch.");
    } else {
        ui::findings::table(&list.findings);
    }
}
