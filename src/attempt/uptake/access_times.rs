//! Learns from their access times which hints have been opened in a workspace.
//!
//! That works only where the file system keeps those times for the folder, which a read-only mount does not. So two
//! more files are put there, of which labctl reads one, to see whether the times can be trusted.

use crate::attempt::journal::Journal;
use crate::attempt::worker::Worker;
use crate::files::{FileSet, FileSource};
use crate::model::Span;
use crate::runtime::Exec;

const READ_PROBE: &str = ".probe/read";
const UNREAD_PROBE: &str = ".probe/unread";

/// In the attempt's folder.
const OPENED_FILE: &str = "opened-hints.txt";

const TIMEOUT: Span = Span::seconds(15);

/// Prints each file's time of access, its time of change and its name. `$0` is the folder that has `hints`.
const PRINT_TIMES: &str =
    r#"cd "$0" && cat "$1" >/dev/null && find .probe hints -type f -exec stat -c '%X %Y %n' {} +"#;

/// The files to put beside the folder of hints.
pub fn probe_files() -> FileSet {
    let mut files = FileSet::default();
    for name in [READ_PROBE, UNREAD_PROBE] {
        files.insert(name, FileSource::text("labctl tests with this file whether access times are kept.\n".into()));
    }
    files
}

/// Writes down which hints have been opened, if that can be told. It must be called while the workspace still runs.
pub fn note_opened_hints(journal: &Journal, worker: &Worker) {
    if let Some(opened) = opened_hints(worker) {
        // Without the file, the hints that were read are known only from the transcript.
        let _ = std::fs::write(journal.folder().join(OPENED_FILE), opened.join("\n"));
    }
}

/// What was last written down, each hint as `hints/NAME`.
pub fn noted_hints(journal: &Journal) -> Option<Vec<String>> {
    let text = std::fs::read_to_string(journal.folder().join(OPENED_FILE)).ok()?;
    Some(text.lines().map(str::to_owned).collect())
}

/// `None` if there are no hints, or that cannot be told.
fn opened_hints(worker: &Worker) -> Option<Vec<String>> {
    worker.setup.guidance.hints.as_ref()?;
    let exec = Exec::new(["sh", "-c", PRINT_TIMES, &worker.info.supplies, READ_PROBE]);
    let finished =
        worker.command(&exec).ok()?.timeout(TIMEOUT).capture().ok().filter(|finished| finished.succeeded())?;
    let was_opened = |line: &str| {
        let [accessed, changed, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
        // A file is packed with a time in the past, and is given that as its time of access too.
        (accessed.parse::<u64>().ok()? > changed.parse().ok()?).then(|| name.to_owned())
    };
    let opened: Vec<String> = finished.stdout.lines().filter_map(was_opened).collect();
    let has = |probe: &str| opened.iter().any(|name| name == probe);
    (has(READ_PROBE) && !has(UNREAD_PROBE)).then_some(opened)
}
