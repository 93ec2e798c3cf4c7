//! `labctl init` writes files into the lab for the operator to edit, overwriting nothing.
//!
//! The files are those built into labctl, a new assignment, an example, or a stack made from a Compose file.

use super::{ExitStatus, Invocation};
use crate::diagnostic::Result;
use crate::editing::{self, ImportedStack, WrittenFiles};
use crate::files::FileSet;
use crate::model::counted;
use crate::ui;
use std::path::PathBuf;

/// Where the JSON Schemas of the lab's YAML files are written, along with whatever was asked for.
const SCHEMAS_FOLDER: &str = ".schemas/";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<InitCommand>,
    /// Instead of copying the built-in files, turn this Docker Compose file into a stack for workers
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The name to give the stack that is made from the Compose file
    #[arg(long, value_name = "NAME", default_value = "imported", requires = "from")]
    stack: String,
}

#[derive(clap::Subcommand)]
enum InitCommand {
    /// Write a small working assignment for you to turn into your own
    Assignment {
        /// The new assignment's name. Its files go in assignments/NAME
        name: String,
    },
    /// Write a small lab whose docs have a gap, with a scripted agent and editor, to try `labctl improve` with no key
    Example,
}

/// What one form of the command adds to the lab.
struct NewFiles {
    files: FileSet,
    /// A sentence on each thing that had to change in an imported Compose file.
    changes: Vec<String>,
    /// What the operator should do next.
    next_step: String,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let NewFiles { files, changes, next_step } = new_files(invocation, args)?;
    let WrittenFiles { written, kept } = editing::write_missing(&invocation.lab, &files)?;
    if invocation.json {
        ui::print_json(&serde_json::json!({"written": written, "kept": kept, "changes": changes}));
        return Ok(ExitStatus::Done);
    }
    for name in &written {
        let purpose = if name.starts_with(SCHEMAS_FOLDER) { " (lets your editor check YAML keys)" } else { "" };
        ui::print(&ui::terminal_safe(&format!("wrote {name}{purpose}")));
    }
    let kept = kept.iter().filter(|name| !name.starts_with(SCHEMAS_FOLDER)).count();
    if kept > 0 {
        ui::print(&format!("kept {} that the lab already has", counted(kept, "file")));
    }
    if !changes.is_empty() {
        ui::print("\nHow the stack differs from your Compose file:");
        for change in &changes {
            ui::print(&ui::terminal_safe(&format!("- {change}")));
        }
    }
    ui::print_stderr(&format!("\nNext: {next_step}."));
    Ok(ExitStatus::Done)
}

fn new_files(invocation: &Invocation, args: &Args) -> Result<NewFiles> {
    if let Some(InitCommand::Assignment { name }) = &args.command {
        let next_step = format!("edit assignments/{name}/, then `labctl validate {name}`");
        Ok(NewFiles { files: editing::starter_assignment(&invocation.lab, name)?, changes: Vec::new(), next_step })
    } else if let Some(InitCommand::Example) = &args.command {
        Ok(NewFiles {
            files: editing::example_lab()?,
            changes: Vec::new(),
            next_step: "`labctl improve example`".into(),
        })
    } else if let Some(compose_file) = &args.from {
        let ImportedStack { files, changes } = editing::import(&invocation.lab, compose_file, &args.stack)?;
        let next_step = format!("`labctl lint`, then `labctl up --stack {}`", args.stack);
        Ok(NewFiles { files, changes, next_step })
    } else {
        let next_step = "edit the files while `labctl lint --watch` checks them, then `labctl run sample`".into();
        Ok(NewFiles { files: editing::starter_lab()?, changes: Vec::new(), next_step })
    }
}
