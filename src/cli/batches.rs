//! `labctl batches` lists the lab's batches, and gives one a name.

use super::{ExitStatus, Invocation};
use crate::diagnostic::Result;
use crate::lab::checked_batch_name;
use crate::report::{BatchListEntry, words};
use crate::ui::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<BatchesCommand>,
    /// Also list the batches of `validate`, `regrade` and `review`, and the one that stands for each `improve`
    #[arg(long)]
    all: bool,
}

#[derive(clap::Subcommand)]
enum BatchesCommand {
    /// Give a batch a name, which any command then takes in place of its id
    Name {
        /// The batch's id, its present name, or `latest`
        batch: String,
        /// The new name. If several batches have it, it means the newest of them
        name: String,
    },
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    if let Some(BatchesCommand::Name { batch, name }) = &args.command {
        let batch = ledger.find_batch(batch)?;
        let name = checked_batch_name(name)?;
        ledger.rename_batch(&batch, &name)?;
        if invocation.json {
            ui::print_json(&serde_json::json!({"batch": batch, "name": name}));
        } else {
            ui::print(&format!("the batch {batch} is now called {name}"));
        }
        return Ok(ExitStatus::Done);
    }
    let rows = if args.all { ledger.all_batch_rows()? } else { ledger.batch_rows(0, u32::MAX)? };
    let entries = rows.into_iter().map(|row| BatchListEntry::read(&ledger, row)).collect::<Result<Vec<_>>>()?;
    if invocation.json {
        ui::print_json(&entries);
    } else if entries.is_empty() {
        ui::print_stderr("There are no batches yet. `labctl run` makes one.");
    } else {
        print_table(&entries);
    }
    Ok(ExitStatus::Done)
}

fn print_table(entries: &[BatchListEntry]) {
    let mut table = Table::new(&["BATCH", "NAME", "KIND", "STARTED", "STATE", "PASSED", "ASSIGNMENTS", "VARIANTS"]);
    for entry in entries {
        let has_rate = entry.tally.graded > 0 && entry.row.kind.has_results();
        table.add_row([
            entry.row.batch.to_string(),
            entry.row.name.clone().unwrap_or_default(),
            entry.row.kind.to_string(),
            ui::local_time(entry.row.started_at),
            entry.state.state.to_string(),
            if has_rate { words::rate(entry.tally) } else { String::new() },
            first_few(&Vec::from_iter(&entry.assignments)),
            first_few(&Vec::from_iter(&entry.variants)),
        ]);
    }
    table.print();
}

fn first_few(names: &[&String]) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
