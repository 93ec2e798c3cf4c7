//! Puts an assignment's checks into a workspace, runs them, and reads what they give.

use super::check_output::{self, CheckOutput, truncate_evidence};
use super::check_record::{CheckRecord, command_end};
use super::harbor;
use super::workspace::{STACK_COMMAND_TIMEOUT, Workspace};
use crate::diagnostic::{ErrorContext, Result, last_lines};
use crate::files::{Archive, FileSet};
use crate::lab::Assignment;
use crate::model::{AwakeInstant, random_hex};
use crate::outcome::{CommandEnd, LoadRun};
use crate::runtime::{Destination, Exec};
use crate::stack::{SUPPLIES_FOLDER, Stack};
use std::io::Read;

/// How the name of the checks' folder begins, inside the worker's read-only supplies folder.
pub const FOLDER_PREFIX: &str = "checks-";

/// The variable in which the checks have the path of their own folder.
pub const CHECKS_VARIABLE: &str = "LABCTL_CHECKS";

/// Checks that print more than this to stdout, counting their JUnit file, are ended.
const MAX_OUTPUT_BYTES: usize = 4 << 20;

/// Runs the program `$0`, and prints the line `$1` and then any file `$LABCTL_JUNIT`, which saves a second command to
/// fetch it. The line is always printed, so that one which the work has printed is never the last.
const RUN_AND_PRINT_JUNIT: &str = r#"export LABCTL_JUNIT="${TMPDIR:-/tmp}/$1.xml"; "$0"; status=$?
printf '\n%s\n' "$1"
if [ -e "$LABCTL_JUNIT" ]; then cat "$LABCTL_JUNIT"; rm -f "$LABCTL_JUNIT"; fi; exit $status"#;

/// An assignment's checks, ready to be put into a workspace.
pub struct PackedChecks<'a> {
    assignment: &'a Assignment,
    /// The name of their folder. It is random, so that nothing left in the workspace can have taken it beforehand.
    pub folder_name: String,
    archive: Archive,
}

impl<'a> PackedChecks<'a> {
    pub fn of(assignment: &'a Assignment) -> Result<Self> {
        let folder_name = format!("{FOLDER_PREFIX}{}", random_hex(8));
        let mut supplies = FileSet::default();
        // The tests of a Harbor task have a place of their own.
        let checks =
            if assignment.harbor.is_some() { assignment.checks().without("tests") } else { assignment.checks() };
        supplies.insert_all(&folder_name, &checks);
        Ok(Self { assignment, folder_name, archive: Archive::of(&supplies)? })
    }
}

impl CheckRecord {
    /// Runs the stack's `load` command, if it has one. Returns whether the work has loaded.
    pub fn run_load(&mut self, workspace: &Workspace, stack: &Stack) -> Result<bool> {
        let Some(command) = &stack.load else { return Ok(true) };
        let started = AwakeInstant::now();
        let finished = workspace.run_script(command)?;
        self.run.load = Some(LoadRun {
            command: command.clone(),
            end: command_end(finished.exit, STACK_COMMAND_TIMEOUT),
            seconds: started.elapsed().as_millis() as f64 / 1000.0,
            output: truncate_evidence(&console::strip_ansi_codes(&finished.stdout)),
        });
        let has_loaded = finished.succeeded();
        self.outputs.push(("load.log", finished.stdout));
        Ok(has_loaded)
    }

    /// Runs the checks' own program, and records its exit and its output, with secrets redacted.
    pub fn run_checks(&mut self, workspace: &Workspace, checks: PackedChecks) -> Result<()> {
        let PackedChecks { assignment, folder_name, archive } = checks;
        let info = workspace.info;
        workspace.put_archive(Destination::SUPPLIES, archive)?;
        let folder = format!("{}/{folder_name}", info.supplies);
        let program = format!("{folder}/run");
        let environment = vec![(CHECKS_VARIABLE.into(), folder)];
        if let Some(trial) = &assignment.harbor {
            return harbor::verifier::run(
                self,
                workspace,
                assignment,
                trial,
                Exec { environment, ..Exec::new([program]) },
            );
        }

        let timeout = assignment.check_timeout();
        let junit_mark = format!("junit-{folder_name}");
        let exec = Exec { environment, ..Exec::new(["sh", "-c", RUN_AND_PRINT_JUNIT, &program, &junit_mark]) };
        let mut printed = Vec::new();
        // Checks that print too much are ended when the reading stops. The extra byte shows that they passed the limit.
        let read_up_to_limit =
            |stdout: &mut dyn Read| stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut printed);
        let (read, finished) = workspace.command(&exec)?.timeout(timeout).read(read_up_to_limit)?;
        read.doing("read what the checks print")?;
        let is_flood = printed.len() > MAX_OUTPUT_BYTES;
        self.run.end = if is_flood { CommandEnd::Flooded } else { command_end(finished.exit, timeout) };

        let printed = workspace.secrets.redact(&String::from_utf8_lossy(&printed));
        let (stdout, junit_file) = match printed.rsplit_once(&format!("\n{junit_mark}\n")) {
            Some((stdout, file)) => (stdout, Some(file).filter(|file| !file.is_empty())),
            None => (printed.as_str(), None),
        };
        let stderr = &workspace.secrets.redact(&finished.stderr);
        // Without a sandbox, each worker's folders have paths of their own.
        let changing_folders =
            if info.supplies == SUPPLIES_FOLDER { vec![] } else { vec![&*info.work, &info.supplies] };
        self.add_output(assignment, CheckOutput { stdout, stderr, junit_file, changing_folders: &changing_folders });
        Ok(())
    }

    fn add_output(&mut self, assignment: &Assignment, output: CheckOutput) {
        let CheckOutput { stdout, stderr, junit_file, .. } = output;
        let run = &mut self.run;
        let read = check_output::read(assignment.check_format, output);
        run.report = read.report;
        run.reported_failure = read.reported_failure;
        run.last_lines = last_lines(if stderr.trim().is_empty() { stdout } else { stderr }, 6);
        if run.report.is_none() {
            run.output = truncate_evidence(&console::strip_ansi_codes(&format!("{stdout}{stderr}")));
        }
        self.outputs.push(("checks.tap", stdout.into()));
        self.outputs.push(("checks.log", stderr.into()));
        if let Some(xml) = junit_file {
            self.outputs.push(("junit.xml", xml.into()));
        }
    }
}
