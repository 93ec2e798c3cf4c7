//! Saves what the agent of a Harbor task has made, and gives its artifacts to tests in a container of their own.
//!
//! Artifacts are the files that the task names, anywhere in any service. They are saved with the work, in a folder of
//! their own that has each at its whole path.

use super::task_command;
use crate::attempt::workspace::Workspace;
use crate::diagnostic::{ErrorContext, Result};
use crate::files::{self, Archive, SaveLimits, SaveSummary, Saver};
use crate::lab::harbor::{ARTIFACTS_FOLDER, Artifact, HarborTrial, Hook};
use crate::model::Size;
use crate::runtime::Exec;
use crate::stack::WORKSPACE;
use globset::{Glob, GlobSet};
use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// The name of the artifacts' folder in an attempt's saved work.
pub const SAVED_FOLDER: &str = ".labctl-artifacts";

/// The caps on the artifacts. They are above those on a work folder, since separate tests see nothing else.
const MAX_FILE: Size = Size::mebibytes(2048);
const MAX_TOTAL: Size = Size::mebibytes(4096);

/// Runs the task's hooks after its agent has ended. Returns a warning for each that has failed, which Harbor allows.
///
/// For separate tests the workspace is stopped before the hooks of other services run, so that it cannot disturb them.
pub fn run_hooks(workspace: &Workspace, trial: &HarborTrial) -> Result<Vec<String>> {
    let (own, others): (Vec<&Hook>, Vec<&Hook>) = trial.hooks.iter().partition(|hook| hook.service == WORKSPACE);
    let mut warnings: Vec<String> = own.into_iter().filter_map(|hook| run_hook(workspace, hook)).collect();
    if trial.tests_stack.is_some() {
        workspace.handle.stop_workspace()?;
    }
    warnings.extend(others.into_iter().filter_map(|hook| run_hook(workspace, hook)));
    Ok(warnings)
}

fn run_hook(workspace: &Workspace, hook: &Hook) -> Option<String> {
    let exec = if hook.service == WORKSPACE {
        task_command(workspace, &hook.command, hook.user.as_ref())
    } else {
        Exec { service: hook.service.clone(), user: hook.user.clone(), ..Exec::shell(&hook.command) }
    };
    let finished = workspace.handle.command(&exec).and_then(|command| command.timeout(hook.timeout).capture());
    let required =
        finished.and_then(|finished| finished.required_to(format!("run the task's hook `{}`", hook.command)));
    required.err().map(|error| error.summary())
}

/// Saves the work folder, and then the artifacts. It neither stops the workspace nor deletes from it.
pub fn save_work(workspace: &Workspace, trial: &HarborTrial, saver: &mut Saver) -> Result<()> {
    let source = SaveSource { workspace, trial, service: WORKSPACE, path: &format!("{}/.", workspace.info.work) };
    source.copy_to(saver, Path::new(""), &GlobSet::empty())?;
    let artifacts = save(workspace, trial, saver.root())?;
    saver.add_summary(artifacts);
    Ok(())
}

/// Saves the artifacts in the folder of saved work `work`, in place of anything there that has their folder's name.
pub fn save(workspace: &Workspace, trial: &HarborTrial, work: &Path) -> Result<SaveSummary> {
    let root = work.join(SAVED_FOLDER);
    let _ = fs::remove_file(&root);
    let limits = SaveLimits { max_file: MAX_FILE, max_total: MAX_TOTAL, ..SaveLimits::default() };
    let mut saver = Saver::new(&root, Path::new("/"), &limits).doing("save the artifacts")?;
    for Artifact { service, path, exclude } in &trial.artifacts {
        let patterns =
            exclude.iter().filter_map(|pattern| Glob::new(pattern.trim_start_matches("./").trim_end_matches('/')).ok());
        let excluded = GlobSet::new(patterns).doing("read the patterns to exclude")?;
        let source = SaveSource { workspace, trial, service, path: &format!("/{}", path.display()) };
        source.copy_to(&mut saver, path.parent().unwrap_or(Path::new("")), &excluded)?;
    }
    let mut summary = saver.finish();
    // Most tasks have only the usual folder, and leave that empty.
    let usual = root.join(ARTIFACTS_FOLDER.trim_start_matches('/'));
    if summary.entries == 1 && usual.is_dir() {
        files::remove_tree(&root).doing("save the artifacts")?;
        summary.entries = 0;
    }
    Ok(summary)
}

/// A file or folder in a service that is to be saved.
struct SaveSource<'a> {
    workspace: &'a Workspace<'a>,
    trial: &'a HarborTrial,
    service: &'a str,
    path: &'a str,
}

impl SaveSource<'_> {
    /// Saves it below `folder`. If it does not exist, nothing is saved.
    fn copy_to(&self, saver: &mut Saver, folder: &Path, excluded: &GlobSet) -> Result<()> {
        // As with tar, a pattern may match any run of a path's parts. The first part is the artifact's own name.
        let is_wanted = |name: &Path| {
            let parts: Vec<_> = name.iter().skip(1).collect();
            let mut runs = (1..=parts.len()).flat_map(|length| parts.windows(length));
            excluded.is_empty() || !runs.any(|run| excluded.is_match(run.iter().collect::<PathBuf>()))
        };
        let mut gave_up_at = None;
        let mut read = |tar: &mut dyn Read| {
            gave_up_at = saver.add_archive_below(tar, folder, &is_wanted)?;
            Ok(())
        };
        let copied = self.workspace.handle.copy_out(self.service, self.path, &mut read)?;
        if let Some(name) = gave_up_at {
            saver.omit(&name, "too much was over the size limits, so neither this nor anything after it was saved");
        }
        let is_running = self.service != WORKSPACE || self.trial.tests_stack.is_none();
        match copied {
            // The engine's archive breaks off at a file that shrinks, which must not keep the work from being graded.
            Some(Err(cause)) if is_running && matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::Other) => {
                saver.omit(
                    Path::new(self.path),
                    "the copy broke off, as it does when a process changes the files meanwhile",
                );
                Ok(())
            }
            copied => copied.unwrap_or(Ok(())).doing("save the work"),
        }
    }
}

/// Puts the artifacts from the saved work `work` at their own paths in the container of separate tests.
pub fn put(workspace: &Workspace, trial: &HarborTrial, work: &Path) -> Result<()> {
    for artifact in &trial.artifacts {
        let Ok(saved) = work.join(SAVED_FOLDER).join(&artifact.path).canonicalize() else { continue };
        let target = Path::new("/").join(&artifact.path);
        let parent = target.parent().unwrap_or(&target).to_string_lossy();
        // A folder takes the place of the image's. Either way the tests may write beside what they get.
        let (script, folder) = if saved.is_dir() {
            (r#"mkdir -p "$0" && rm -rf "$0"/* "$0"/.[!.]* "$0"/..?* && chmod 777 "$0""#, target.to_string_lossy())
        } else {
            (r#"mkdir -p "$0" && { [ "$0" = / ] || chmod a+rwx "$0"; }"#, parent)
        };
        let make_room = Exec::new(["sh", "-c", script, &folder]).as_root();
        workspace
            .command(&make_room)?
            .capture()?
            .required_to(format!("make room for the artifact {}", target.display()))?;

        // A link that leads out of the artifact could show the tests their own expected results.
        let stays_inside = |name: &Path| saved.join(name).canonicalize().is_ok_and(|real| real.starts_with(&saved));
        let name = if saved.is_dir() { Path::new("") } else { Path::new(target.file_name().unwrap_or_default()) };
        workspace.handle.copy_in(&folder, Archive::build(|builder| builder.add_saved(name, &saved, stays_inside))?)?;
    }
    Ok(())
}
