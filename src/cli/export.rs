//! `labctl export` writes attempts' results or transcripts for other tools to read, or copies them into a Harper database.

use super::filter::FilterFlags;
use super::{ExitStatus, Invocation, output};
use crate::batch;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::http::Login;
use crate::ledger::{Ledger, ResultFilter};
use crate::model::counted;
use crate::report::export::{self, ExportFormat, HarperDestination};
use crate::ui;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: FilterFlags,
    /// The format to write [default: chosen by the file's extension, else jsonl with --json, else csv]
    #[arg(long)]
    format: Option<Format>,
    /// The file to write, or the folder for --format lab or atif [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write no file, but copy the results to the Harper server whose operations API is at this URL. Set
    /// HARPER_USERNAME and HARPER_PASSWORD to its login
    #[arg(long, value_name = "URL", conflicts_with_all = ["format", "out"])]
    harper: Option<String>,
    /// The database on that Harper server to copy into
    #[arg(long, value_name = "NAME", default_value = "labctl", requires = "harper")]
    database: String,
}

/// What `--format` can name.
// The variants have plain comments, because clap would print doc comments in `--help`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
    Jsonl,
    Junit,
    // A folder that is a lab of its own.
    Lab,
    // A folder with each attempt's transcript.
    Atif,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let filter = args.filter.to_filter(&ledger)?;
    if let Some(url) = &args.harper {
        let sent = harper_destination(url, &args.database)?.export(&ledger, &filter)?;
        if invocation.json {
            ui::print_json(&serde_json::json!({"attempts": sent}));
        } else {
            ui::print(&format!("{} copied into the database {}", counted(sent, "attempt"), args.database));
        }
        return Ok(ExitStatus::Done);
    }
    let format = match args.format {
        Some(Format::Csv) => ExportFormat::Csv,
        Some(Format::Json) => ExportFormat::Json,
        Some(Format::Jsonl) => ExportFormat::Jsonl,
        Some(Format::Junit) => ExportFormat::Junit,
        Some(Format::Lab) => return export_lab(invocation, &ledger, filter, args.out.as_deref()),
        Some(Format::Atif) => return export_transcripts(invocation, &ledger, &filter, args.out.as_deref()),
        None => default_format(invocation, args),
    };
    output::write(args.out.as_deref(), |out| export::write(&ledger, &filter, format, out))?;
    Ok(ExitStatus::Done)
}

/// Writes `ATTEMPT.json` into the folder `out` for each attempt that `filter` admits.
fn export_transcripts(
    invocation: &Invocation,
    ledger: &Ledger,
    filter: &ResultFilter,
    out: Option<&Path>,
) -> Result<ExitStatus> {
    let out = out.filter(|out| *out != Path::new("-"));
    let out =
        out.ok_or_else(|| Error::bad_input("transcripts are exported to a folder").hint("name one with --out"))?;
    std::fs::create_dir_all(out)
        .doing(format!("create the folder {}", out.display()))
        .map_err(Error::into_bad_input)?;
    let mut count = 0;
    ledger.for_each_result(filter, |result| {
        // The ledger may have come from someone else, and an id must not lead out of the folder.
        let name = format!("{}.json", result.attempt).replace('/', "_");
        count += 1;
        output::write(Some(&out.join(name)), |file| export::atif::write(ledger, &result, file))
    })?;
    if invocation.json {
        ui::print_json(&serde_json::json!({"attempts": count}));
    } else {
        ui::print(&format!("{} written to {}", counted(count, "transcript"), out.display()));
    }
    Ok(ExitStatus::Done)
}

/// Writes the batches of `filter` to `out` as a new lab.
fn export_lab(
    invocation: &Invocation,
    ledger: &Ledger,
    filter: ResultFilter,
    out: Option<&Path>,
) -> Result<ExitStatus> {
    ledger.require_current_format()?;
    let out = out.filter(|out| *out != Path::new("-"));
    let out = out.ok_or_else(|| Error::bad_input("a lab is exported to a folder").hint("name a new one with --out"))?;
    let ResultFilter { batches, assignments, variants, verdicts, causes, .. } = filter;
    if assignments.len() + variants.len() + verdicts.len() + causes.len() > 0 {
        return Err(Error::bad_input("a lab holds whole batches")
            .hint("choose them with --batch or --all, and no other filter"));
    }
    let batches = if batches.is_empty() { ledger.all_batches()? } else { batches };
    if batches.is_empty() {
        return Err(Error::not_found("there is no batch yet"));
    }
    let exported = batch::export_lab(&invocation.lab, ledger, &batches, out)?;
    if invocation.json {
        ui::print_json(&exported);
        return Ok(ExitStatus::Done);
    }
    let ids: Vec<&str> = exported.batches.iter().map(AsRef::as_ref).collect();
    ui::print(&format!(
        "{} is a lab with {} of {}.",
        out.display(),
        counted(exported.attempts, "attempt"),
        ids.join(", ")
    ));
    if exported.redacted_files > 0 {
        ui::print(&format!(
            "A password or key was replaced by [secret] in {}.",
            counted(exported.redacted_files, "file")
        ));
    }
    Ok(ExitStatus::Done)
}

/// The format when `--format` is not given: the file's extension decides, and after that `--json`.
fn default_format(invocation: &Invocation, args: &Args) -> ExportFormat {
    let extension = args.out.as_ref().and_then(|file| file.extension()).unwrap_or_default().to_ascii_lowercase();
    let fallback = if invocation.json { ExportFormat::Jsonl } else { ExportFormat::Csv };
    match extension.to_str() {
        Some("xml") => ExportFormat::Junit,
        Some("json") => ExportFormat::Json,
        Some("jsonl" | "ndjson") => ExportFormat::Jsonl,
        _ => fallback,
    }
}

/// The database to copy into, with the login from the environment.
fn harper_destination(url: &str, database: &str) -> Result<HarperDestination> {
    if !(url.starts_with("http://") || url.starts_with("https://")) || url.contains('@') {
        return Err(Error::bad_input("Harper's address must be like https://host:9925, with no login in it"));
    }
    let variable = |name: &str| {
        std::env::var(name).map_err(|_| {
            Error::bad_input(format!("{name} is not set"))
                .hint("set HARPER_USERNAME and HARPER_PASSWORD to the login of the Harper server")
        })
    };
    let login = Login { user: variable("HARPER_USERNAME")?, password: variable("HARPER_PASSWORD")? };
    HarperDestination::new(url, login, database)
}
