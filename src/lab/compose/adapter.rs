//! Holds a resolved Compose project while it is edited into one that every worker can run, and lists the changes.

use super::host_files::{HostFiles, Origin};
use super::remove_key;
use crate::files::FileSet;
use crate::stack::policy::{self, PolicyFix, PolicyRule};
use crate::stack::{ComposeProject, Secrets};
use serde_json::Value;
use std::path::Path;

/// The rules whose breach can be mended without changing what a service is able to do.
const HARMLESS_TO_MEND: [PolicyRule; 2] = [PolicyRule::HostPort, PolicyRule::SharedName];

pub struct Adapter<'a> {
    pub document: Value,
    /// A sentence for the operator on each change.
    pub changes: Vec<String>,
    pub(super) host_files: HostFiles<'a>,
}

impl<'a> Adapter<'a> {
    /// `folder` is the project's own. The files that it needs are copied to `destination`, below `templates/`.
    pub fn new(document: Value, origin: Origin<'a>, folder: &'a Path, destination: &'a str) -> Self {
        let host_files =
            HostFiles { origin, project_folder: folder, destination, files: FileSet::default(), left_out: Vec::new() };
        Self { document, changes: Vec::new(), host_files }
    }

    /// The copies, by their names below `templates/`.
    pub fn files(&self) -> &FileSet {
        &self.host_files.files
    }

    /// Mends each breach for which the policy has a fix. In a task, one whose fix would take a right away from a service
    /// is left, and so is any other, for the stack's own check to report.
    pub fn mend_breaches(&mut self) {
        let is_task = matches!(self.host_files.origin, Origin::Task { .. });
        for breach in policy::check(&self.snapshot(), &FileSet::default()) {
            let Some((key, parent_keys)) = breach.keys.split_last() else { continue };
            let is_harmless =
                breach.keys[0] == "networks" || breach.rule.is_some_and(|rule| HARMLESS_TO_MEND.contains(&rule));
            if is_task && !is_harmless {
                continue;
            }
            let parent = parent_keys.iter().fold(&mut self.document, |parent, key| &mut parent[key]);
            match breach.fix {
                Some(PolicyFix::MakeNetworkInternal) => {
                    parent[key]["internal"] = true.into();
                    self.report_copy(format!(
                        "made the network `{key}` internal, so no service reaches the internet; the workspace reaches \
                         the hosts under `allow` in the stack"
                    ));
                }
                Some(PolicyFix::RemoveKey { reason }) => {
                    remove_key(parent, key);
                    self.report(format!("removed `{}`: {reason}", breach.keys.join(".")));
                }
                None => {}
            }
        }
    }

    /// A copy of the project as it stands, which can be read while the project is edited.
    pub fn snapshot(&self) -> ComposeProject {
        ComposeProject::new(self.document.clone(), Secrets::default())
    }

    pub(super) fn report(&mut self, change: String) {
        if !self.changes.contains(&change) {
            self.changes.push(change);
        }
    }

    /// Reports a change that no service can notice. That is of interest only to an operator who will edit the result.
    pub(super) fn report_copy(&mut self, change: String) {
        if matches!(self.host_files.origin, Origin::Operator { .. }) {
            self.report(change);
        }
    }
}
