//! Saves what the agent of a Harbor task has made, and gives its artifacts to tests in a container of their own.
//!
//! Artifacts are the files that the task names, anywhere in any service. They are saved with the work, in a folder of
//! their own that has each at its whole path.

use crate::attempt::workspace::Workspace;
use crate::diagnostic::{ErrorContext, Result};
use crate::files::{self, Archive, SaveLimits, SaveSummary, Saver};
use crate::lab::harbor::{ARTIFACTS_FOLDER, Artifact, HarborTrial};
use crate::model::Size;
use crate::runtime::{Exec, GAVE_UP_REASON};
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
        let copied = match self.workspace.handle.copy_out(self.service, self.path, &mut read) {
            // The agent can cause this, as with a link to an impossible name. Its work must still be graded.
            Err(error) if error.is_refusal() => {
                saver.omit(Path::new(self.path), &error.summary());
                return Ok(());
            }
            copied => copied?,
        };
        if let Some(name) = gave_up_at {
            saver.omit(&name, GAVE_UP_REASON);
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
            (r#"mkdir -p "$0" && rm -rf "$0"/* "$0"/.[!.]* "$0"/..?*"#, target.to_string_lossy())
        } else {
            (r#"mkdir -p "$0" && { [ "$0" = / ] || chmod a+rwx "$0"; }"#, parent)
        };
        let make_room = Exec::new(["sh", "-c", script, &folder]).run_as_root();
        workspace
            .command(&make_room)?
            .capture()?
            .required_to(format!("make room for the artifact {}", target.display()))?;

        let is_wanted = |name: &Path| {
            let link = saved.join(name).read_link();
            link.map_or(true, |leads_to| is_harmless_link(&target.join(name), &leads_to, &target))
        };
        // It is unpacked from the root, since the engine refuses a link that leads out of where it unpacks.
        let archive = Archive::build(|builder| {
            builder.add_saved(&artifact.path, &saved, is_wanted)?;
            builder.folder_mode = 0o777;
            if saved.is_dir() { builder.add_folder(&artifact.path) } else { Ok(()) }
        })?;
        workspace.handle.copy_in("/", archive)?;
    }
    Ok(())
}

/// Whether the link at `path` stays inside `artifact`, or leads to the image's programs as one in a Python environment
/// does. Any other could show the tests their own expected results. A saved link is relative, with `..` only at its start.
fn is_harmless_link(path: &Path, leads_to: &Path, artifact: &Path) -> bool {
    let climbs = leads_to.iter().filter(|part| *part == "..").count();
    let rest: PathBuf = leads_to.iter().filter(|part| *part != ".." && *part != ".").collect();
    let Some(start) = path.ancestors().nth(climbs + 1) else { return false };
    let end = start.join(rest);
    end.starts_with(artifact) || ["/usr", "/bin", "/lib"].iter().any(|folder| end.starts_with(folder))
}
