//! Tries an assignment's checks in a worker that the operator holds, for `labctl check`.
//!
//! Nothing is recorded, and nothing of the checks stays in the worker: neither their files nor their processes.

use super::check_program::{CHECKS_VARIABLE, PackedChecks};
use super::check_record::CheckRecord;
use super::harbor;
use super::workspace::Workspace;
use crate::diagnostic::{Error, Result};
use crate::lab::Assignment;
use crate::model::Cancel;
use crate::outcome::CheckRun;
use crate::runtime::{self, Exec};
use crate::stack::Stack;

/// The file whose time says when the work was last loaded, quoted for a shell.
const LOADED_MARK: &str = r#""${TMPDIR:-/tmp}/labctl-loaded""#;

/// Kills each process that has the variable definition `$0`, which all that the checks start inherit. A build of
/// BusyBox either needs `-z` to read past the first variable, or does not have that option.
const KILL_BY_VARIABLE: &str = r#"for file in $(for z in z ''; do grep -lsxF$z -e "$0" /proc/[0-9]*/environ; done); do
  pid=${file#/proc/}; kill -9 "${pid%/environ}"
done 2>/dev/null; exit 0"#;

/// Runs the checks once. The stack's `load` command runs first, unless the work is unchanged since the last time.
pub fn try_checks(workspace: &Workspace, stack: &Stack, assignment: &Assignment) -> Result<CheckRun> {
    if assignment.harbor.as_ref().is_some_and(|trial| trial.tests_stack.is_some()) {
        return Err(Error::bad_input(format!("the tests of `{}` run in a container of their own", assignment.name))
            .hint("`labctl down` grades the worker, and `labctl regrade` tries changed tests on its work"));
    }
    let mut record = CheckRecord::starting_now();
    if stack.load.is_some() && has_work_changed(workspace)? {
        if !record.run_load(workspace, stack)? {
            workspace.cancel.check()?;
            return Ok(record.run);
        }
        workspace.run_script(&format!("touch {LOADED_MARK}"))?;
    }

    let checks = PackedChecks::of(assignment)?;
    let folder_name = checks.folder_name.clone();
    let ran = record.run_checks(workspace, checks);
    // This must happen also after Ctrl-C.
    let uncancelled = Workspace { cancel: &Cancel::default(), ..*workspace };
    let removed = remove_checks(&uncancelled, assignment, &folder_name);
    workspace.cancel.check()?;
    ran.and(removed).map(|()| record.run)
}

fn has_work_changed(workspace: &Workspace) -> Result<bool> {
    let script = format!(r#"[ -e {LOADED_MARK} ] && [ -z "$(find . -newer {LOADED_MARK} | head -n 1)" ]"#);
    Ok(!workspace.run_script(&script)?.succeeded())
}

fn remove_checks(workspace: &Workspace, assignment: &Assignment, folder_name: &str) -> Result<()> {
    let definition = format!("{CHECKS_VARIABLE}={}/{folder_name}", workspace.info.supplies);
    let mut kill = Exec::new(["sh", "-c", KILL_BY_VARIABLE, &definition]);
    if let Some(trial) = &assignment.harbor {
        kill = harbor::verifier::as_tests(kill, workspace, trial);
    }
    let killed = workspace.command(&kill).and_then(|command| command.capture());
    if let Some(trial) = &assignment.harbor {
        harbor::verifier::remove_tests(workspace, assignment, trial)?;
    }
    runtime::remove_supplies(workspace.handle, workspace.info, folder_name)?;
    killed.map(drop)
}
