//! Copies the files and folders of this machine that a Compose project names, so that a batch can freeze them.

use crate::diagnostic::{Error, Result};
use crate::files::{FOLDER_MARK, FileSet, FileSource, ListingLimits, list_exactly};
use crate::model::Size;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// How much one mounted folder or build context of an operator's may hold. Every batch of the lab freezes it.
const OPERATORS_LIMITS: ListingLimits = ListingLimits { files: 20_000, size: Size::mebibytes(256) };

/// The folders whose contents belong to the machine, and not to a project.
const SYSTEM_FOLDERS: [&str; 10] =
    ["/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr/lib", "/usr/share", "/var/lib", "/var/log"];

/// The folders for the copies of what is mounted from inside the project's folder, and from outside it.
const INSIDE_COPIES: &str = "_mounts";
const OUTSIDE_COPIES: &str = "_outside";

/// The most files that one message names.
const MAX_NAMED_FILES: usize = 5;

/// Whose Compose files they are, which decides what they may take from this machine.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The operator's own, to be imported into the lab in this folder.
    Operator { lab: &'a Path },
    /// Those of the Harbor task in this folder. They may take nothing from outside it.
    Task { root: &'a Path },
}

/// The copies that have been made.
pub struct HostFiles<'a> {
    pub origin: Origin<'a>,
    /// The Compose project's own folder.
    pub project_folder: &'a Path,
    /// The folder below `templates/` that the copies go in.
    pub destination: &'a str,
    /// The copies, by their names below `templates/`.
    pub files: FileSet,
    /// The paths that were left out of copied folders.
    pub left_out: Vec<PathBuf>,
}

impl HostFiles<'_> {
    /// `path` as the operator would write it.
    pub fn display(&self, path: &Path) -> String {
        match path.strip_prefix(self.project_folder) {
            Ok(relative) => Path::new(".").join(relative).components().as_path().display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    /// Whether `path` belongs to the machine or to its user's private settings, such as `~/.ssh`, and so is never copied.
    pub fn belongs_to_machine(&self, path: &Path) -> bool {
        let in_home = std::env::home_dir().and_then(|home| path.strip_prefix(home).ok().map(Path::to_owned));
        let is_private =
            in_home.is_some_and(|rest| rest.as_os_str().is_empty() || rest.to_string_lossy().starts_with('.'));
        let is_system = path == Path::new("/tmp") || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        let is_projects = path.starts_with(self.project_folder) || matches!(self.origin, Origin::Task { .. });
        !is_projects && (is_private || is_system)
    }

    /// Copies something that is mounted, and returns its name below `templates/`. The copies keep their places relative
    /// to each other.
    pub fn copy_mounted(&mut self, path: &Path) -> Result<String> {
        let (folder, rest) = match path.strip_prefix(self.project_folder) {
            Ok(relative) => (INSIDE_COPIES, relative),
            Err(_) => (OUTSIDE_COPIES, path),
        };
        let parts = rest.components().filter(|part| matches!(part, Component::Normal(_)));
        let name = Path::new(self.destination).join(folder).join(parts.collect::<PathBuf>());
        let name = name.to_string_lossy().trim_end_matches('/').to_owned();
        self.copy(path, &name, &[])?;
        Ok(name)
    }

    /// Copies the folder that an image is built from as `name`, without what its `.dockerignore` plainly excludes.
    pub fn copy_build_context(&mut self, path: &Path, name: &str) -> Result<()> {
        let rules = std::fs::read_to_string(path.join(".dockerignore")).unwrap_or_default();
        // Docker applies the rules again. This only saves copying folders such as node_modules.
        let has_exceptions = rules.lines().any(|rule| rule.starts_with('!'));
        let ignored = rules.lines().map(|rule| path.join(rule.trim().trim_start_matches("**/").trim_matches('/')));
        let ignored: Vec<PathBuf> =
            ignored.filter(|folder| !has_exceptions && folder != path && folder.is_dir()).collect();
        self.copy(path, name, &ignored)
    }

    /// Copies a file or folder as `name`, without the folders `unused`. A missing one becomes an empty folder, as it
    /// does under Docker.
    pub fn copy(&mut self, path: &Path, name: &str, unused: &[PathBuf]) -> Result<()> {
        self.check_allowed(path)?;
        if let Ok(file) = path.metadata()
            && file.is_file()
        {
            let executable = file.permissions().mode() & 0o100 != 0;
            self.files.insert(name, FileSource::Exact { path: path.into(), executable });
            return Ok(());
        }
        let (limits, mut skipped) = match self.origin {
            // The lab's assignments hold hidden checks and solutions.
            Origin::Operator { lab } => (OPERATORS_LIMITS, vec![path.join(".git"), lab.join("assignments")]),
            Origin::Task { .. } => (ListingLimits::BATCH, Vec::new()),
        };
        skipped
            .retain(|folder| folder.starts_with(path) && folder != path && folder.exists() && !unused.contains(folder));
        let mut files =
            if path.exists() { list_exactly(path, limits, &[&skipped, unused].concat())? } else { FileSet::default() };
        if files.is_empty() {
            files.insert(FOLDER_MARK, FileSource::text(String::new()));
        }
        self.files.insert_all(name, &files);
        self.left_out.extend(skipped);
        Ok(())
    }

    /// Names the mounted files whose copies get other permissions, in a way that a service may notice.
    pub fn describe_changed_modes(&self) -> Option<String> {
        let mounted =
            [INSIDE_COPIES, OUTSIDE_COPIES].map(|name| self.files.folder(&format!("{}/{name}", self.destination)));
        let mut changed = Vec::new();
        for (_, source) in mounted.iter().flat_map(FileSet::iter) {
            let FileSource::Exact { path, executable } = source else { continue };
            let mode = path.metadata().map_or(0o644, |file| file.permissions().mode());
            // A script among the lab's own templates is always made executable.
            let becomes_executable = matches!(self.origin, Origin::Operator { .. })
                && !executable
                && FileSource::Disk { path: path.clone(), executable: false }.is_executable();
            if mode & 0o044 == 0 || mode & 0o002 != 0 || becomes_executable {
                changed.push(self.display(path));
            }
        }
        let more = if changed.len() > MAX_NAMED_FILES { " and more" } else { "" };
        changed.truncate(MAX_NAMED_FILES);
        let names = changed.join(", ");
        (!changed.is_empty())
            .then(|| format!("changed the permissions of {names}{more}: a copy has 644, or 755 if it is a program"))
    }

    /// Fails if a task names something outside its own folder.
    pub fn check_allowed(&self, path: &Path) -> Result<()> {
        let Origin::Task { root } = self.origin else { return Ok(()) };
        let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        if existing.is_some_and(|existing| existing.starts_with(root)) {
            return Ok(());
        }
        Err(Error::bad_input(format!("its Compose file names {}, which is outside the task", path.display())))
    }
}
