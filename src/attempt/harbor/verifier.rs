//! Runs a Harbor task's tests, and fetches the reward that they write.

use super::enter_phase;
use super::start::pack_with_script;
use crate::attempt::check_output::truncate_evidence;
use crate::attempt::check_record::{CheckRecord, command_end};
use crate::attempt::workspace::Workspace;
use crate::diagnostic::{ErrorContext, Result, last_lines};
use crate::files::{Archive, path_of_entry};
use crate::lab::Assignment;
use crate::lab::harbor::HarborTrial;
use crate::outcome::{CommandEnd, RewardFile, read_reward};
use crate::runtime::Exec;
use crate::stack::{NetworkPhase, WORKSPACE};
use std::io::{self, Read};
use std::path::Path;

const LOG_FOLDER: &str = "/logs/verifier";
const MAX_REWARD_BYTES: usize = 1 << 20;

/// How much of the tests' output is kept: the start of it, as for other checks.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

/// Makes `exec` run as the tests do: as their user, in the folder in which the agent starts.
pub fn as_tests(exec: Exec, workspace: &Workspace, trial: &HarborTrial) -> Exec {
    Exec { user: trial.tests_user.clone(), ..exec.run_as_agent(workspace.info) }
}

/// Copies the tests in, empties the reward's folder, runs `exec`, which starts the tests, and reads the reward.
pub fn run(
    record: &mut CheckRecord,
    workspace: &Workspace,
    assignment: &Assignment,
    trial: &HarborTrial,
    exec: Exec,
) -> Result<()> {
    enter_phase(workspace, NetworkPhase::Checks)?;
    if trial.has_tests_in_image {
        workspace.command(&Exec::new(["chmod", "+x", "/tests/test.sh"]).run_as_root())?.capture()?;
    } else {
        workspace.handle.copy_in("/", pack_with_script("tests", &assignment.checks().folder("tests"), "test.sh")?)?;
    }
    empty_log_folder(workspace)?;

    let timeout = assignment.check_timeout();
    let finished = workspace.command(&as_tests(exec, workspace, trial))?.merge_stderr().timeout(timeout).capture()?;
    let output = read_log_file(workspace, "test-stdout.txt", MAX_OUTPUT_BYTES)?.unwrap_or_default();
    let output = workspace.secrets.redact(&(String::from_utf8_lossy(&output).into_owned() + &finished.stdout));
    record.run.last_lines = last_lines(&output, 6);
    record.run.end = command_end(finished.exit, timeout);
    if let CommandEnd::Status(status) = &mut record.run.end {
        // Harbor goes by the reward alone.
        *status = 0;
        let mut report = read_reward(fetch_reward(record, workspace)?);
        if let Some(fault) = report.fault.as_mut().filter(|_| !output.trim().is_empty()) {
            *fault = truncate_evidence(&format!("{fault}:\n{}", record.run.last_lines));
        }
        if let Some(failed) = report.criteria.iter_mut().find(|criterion| criterion.has_failed()) {
            failed.evidence = truncate_evidence(&format!("{}\n{}", failed.evidence, last_lines(&output, 20)));
        }
        record.run.report = Some(report);
    }
    record.outputs.push(("checks.log", output));
    Ok(())
}

/// Takes the tests and their results out of a workspace in which an agent or the operator goes on working.
pub fn remove_tests(workspace: &Workspace, assignment: &Assignment, trial: &HarborTrial) -> Result<()> {
    if trial.tests_stack.is_none() {
        // The image may have files of its own in that folder, so only the copied ones go, with Python's caches of them.
        let tests = assignment.checks().folder("tests");
        let names: Vec<&str> = tests.iter().map(|(name, _)| path_of_entry(name)).collect();
        let script =
            r#"cd /tests || exit 0; while read -r name; do rm -rf "./$name" "$(dirname "./$name")/__pycache__"; done"#;
        let remove =
            workspace.handle.command(&Exec::shell(script).run_as_root())?.input_text(&(names.join("\n") + "\n"))?;
        remove.capture()?.required_to("take the tests out of the workspace")?;
        empty_log_folder(workspace)?;
    }
    enter_phase(workspace, NetworkPhase::Agent)
}

fn empty_log_folder(workspace: &Workspace) -> Result<()> {
    let empty = Archive::build(|builder| {
        builder.folder_mode = 0o777;
        builder.add_emptied_folder(Path::new("verifier"))
    })?;
    workspace.handle.copy_in("/logs", empty)
}

/// The reward's file, which is also saved with the checks' output. As in Harbor, the JSON one comes first.
fn fetch_reward(record: &mut CheckRecord, workspace: &Workspace) -> Result<RewardFile> {
    let mut fetch = |name: &'static str| -> Result<Option<String>> {
        let Some(bytes) = read_log_file(workspace, name, MAX_REWARD_BYTES)? else { return Ok(None) };
        let text = workspace.secrets.redact(&String::from_utf8_lossy(&bytes));
        record.outputs.push((name, text.clone()));
        Ok(Some(text))
    };
    if let Some(text) = fetch("reward.json")? {
        return Ok(RewardFile::Json(text));
    }
    Ok(fetch("reward.txt")?.map_or(RewardFile::Missing, RewardFile::Text))
}

/// The first `limit` bytes of a file in the tests' log folder. Anything there that is not a plain file is read as empty.
fn read_log_file(workspace: &Workspace, name: &str, limit: usize) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let mut read = |tar: &mut dyn Read| -> io::Result<()> {
        if let Some(entry) = tar::Archive::new(tar).entries()?.next() {
            entry?.take(limit as u64).read_to_end(&mut bytes)?;
        }
        Ok(())
    };
    let Some(copied) = workspace.handle.copy_out(WORKSPACE, &format!("{LOG_FOLDER}/{name}"), &mut read)? else {
        return Ok(None);
    };
    // A file that something shortens meanwhile ends early, and is judged by what there was.
    copied
        .or_else(|cause| if cause.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(cause) })
        .doing(format!("read {name}"))?;
    Ok(Some(bytes))
}
