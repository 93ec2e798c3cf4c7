//! The policy: what a rendered Compose file must not do if labctl is to run it.
//!
//! Each worker must be isolated from the host, many workers must be able to run at once, and the agent's work must be
//! kept until it is saved. A stack can waive the checks that have a named rule.

mod advice;
mod breach;
mod isolation;
mod resources;
mod rule;
mod service_keys;

pub use breach::PolicyFix;
pub use isolation::exposes_socket;
pub use rule::PolicyRule;

use super::{ComposeProject, MountKind, WORKSPACE};
use crate::diagnostic::Error;
use crate::files::FileSet;
use breach::{Breach, Breaches, not_allowed};
use serde_json::Value;
use std::path::Path;

// Reasons that several checks give for forbidding a key.
const READS_UNFROZEN_FILE: &str = "it reads a file that a batch cannot freeze; use Jinja's `include` or `extends`";
const EXPOSES_HOST: &str = "it gives the worker access to the host";

/// Returns every breach, whether or not the stack waives it. `templates` holds the files that services may refer to.
pub fn check(project: &ComposeProject, templates: &FileSet) -> Vec<Breach> {
    let mut breaches = Breaches::default();
    check_structure(project, &mut breaches);
    if !breaches.is_empty() {
        // The other checks rely on the structure.
        return breaches.into_vec();
    }
    if project.document.get("include").is_some() {
        breaches.forbid_key(None, &["include"], READS_UNFROZEN_FILE);
    }
    for service in project.services() {
        isolation::check(project, service, &mut breaches);
        service_keys::check(service, templates, &mut breaches);
        advice::check(project, service, &mut breaches);
    }
    resources::check(project, &mut breaches);
    check_work_folder(project, &mut breaches);
    breaches.into_vec()
}

/// Checks that there is a workspace, and that the top-level sections and their entries are mappings.
fn check_structure(project: &ComposeProject, breaches: &mut Breaches) {
    if project.workspace().keys.is_null() {
        let error = Error::bad_input(format!("the template has no service named `{WORKSPACE}`"))
            .hint("the agent runs in that service, and its `working_dir` is the work folder");
        breaches.add(None, &["services"], error);
        return;
    }
    for section in ["services", "networks", "volumes"] {
        let may_be_null = section != "services";
        let is_mapping = |value: &Value| value.is_object() || (may_be_null && value.is_null());
        if !is_mapping(&project.document[section]) {
            breaches.add(None, &[section], Error::bad_input(format!("`{section}` must be a mapping")));
        }
        for (name, keys) in project.section(section) {
            if !is_mapping(keys) {
                breaches.add(None, &[section, name], Error::bad_input(format!("`{section}.{name}` must be a mapping")));
            }
        }
    }
}

/// Checks that the workspace names a work folder whose files outlast the container's processes.
fn check_work_folder(project: &ComposeProject, breaches: &mut Breaches) {
    let work_folder = project.work_folder().unwrap_or_default();
    if !work_folder.starts_with('/') || work_folder == "/" {
        let error = Error::bad_input("the workspace needs a `working_dir`, an absolute path below `/`")
            .hint("it is the work folder, which labctl saves");
        breaches.add(None, &["services", WORKSPACE], error);
    } else if is_on_tmpfs(project, Path::new(&work_folder)) {
        let keys = ["services", WORKSPACE, "working_dir"];
        let error = not_allowed(&keys, "work on a tmpfs is lost when the workspace stops; use a volume");
        breaches.add(None, &keys, error);
    }
}

/// Whether the innermost of the workspace's mounts that holds `folder` is a tmpfs, or a volume backed by one.
fn is_on_tmpfs(project: &ComposeProject, folder: &Path) -> bool {
    let enclosing = project.workspace().mounts().into_iter().filter(|mount| folder.starts_with(&mount.target));
    let Some(innermost) = enclosing.max_by_key(|mount| mount.target.len()) else { return false };
    match innermost.kind {
        MountKind::Tmpfs(_) => true,
        MountKind::Volume(Some(name)) => project.document["volumes"][name]["driver_opts"]["type"] == "tmpfs",
        MountKind::Volume(None) | MountKind::Host(_) | MountKind::Copy(_) => false,
    }
}
