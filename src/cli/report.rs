//! `labctl report` writes a batch's report as one HTML file, as Markdown or as JSON.

use super::{ExitStatus, Invocation, output};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::report::{BatchReport, escape, pages};
use crate::ui;
use std::io::IsTerminal;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The id of the batch to report on [default: the latest]
    #[arg(long, value_name = "ID")]
    batch: Option<String>,
    /// The file to write [default: stdout, but HTML goes to report-BATCH.html if stdout is a terminal]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// The format to write [default: chosen by the file's extension, else json with --json, else html]
    #[arg(long)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let batch = match &args.batch {
        Some(given) => Some(ledger.find_batch(given)?),
        None => ledger.batch_to_show()?,
    };
    let batch =
        batch.ok_or_else(|| Error::bad_input("there is no batch to report on").hint("`labctl run` makes one"))?;
    let report = BatchReport::of(&invocation.lab, &ledger, &batch)?;
    let extension = args.out.as_ref().and_then(|file| file.extension()).unwrap_or_default().to_ascii_lowercase();
    let default_format = if extension == "md" || extension == "markdown" { Format::Markdown } else { Format::Html };
    let format = args.format.unwrap_or(default_format);
    let text = if invocation.json || (extension == "json" && args.format.is_none()) {
        escape::terminal_safe_json(serde_json::to_string_pretty(&report).doing("write JSON")?) + "\n"
    } else {
        let template = match format {
            Format::Html => "report.html",
            Format::Markdown => "report.md",
        };
        pages::render(template, &report, pages::PageKind::Saved)?
    };

    let mut file = args.out.clone();
    // A page of HTML would flood a terminal.
    if file.is_none() && format == Format::Html && !invocation.json && std::io::stdout().is_terminal() {
        file = Some(format!("report-{batch}.html").into());
    }
    output::write(file.as_deref(), |out| out.write_all(text.as_bytes()).doing("write the report"))?;
    if let Some(file) = file
        && file.as_os_str() != "-"
    {
        ui::print_stderr(&format!("wrote {}", file.display()));
    }
    Ok(ExitStatus::Done)
}
