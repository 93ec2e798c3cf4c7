//! Copies the steps that a worker's gateway writes down from the model's traffic into the attempt's folder.

use super::journal::Journal;
use super::worker::Worker;
use crate::agent::{self, TRAFFIC_FILE};
use crate::diagnostic::{ErrorContext, Result};
use crate::model::{Cancel, Span};
use crate::runtime::Exec;
use crate::stack::GATEWAY;
use std::fs::{self, File};
use std::io::Write;

/// Prints the gateway's file from line `$0` on. There is none before the first request.
const PRINT_FROM_LINE: &str = r#"[ ! -e /tmp/steps.jsonl ] || exec tail -n "+$0" /tmp/steps.jsonl"#;

/// Adds the lines that the copy lacks, with secrets redacted.
pub fn copy_new(journal: &Journal, worker: &Worker, cancel: &Cancel) -> Result<()> {
    const ACTION: &str = "copy the steps of the transcript from the gateway";
    let path = journal.folder().join(TRAFFIC_FILE);
    let mut copy = fs::read(&path).unwrap_or_default();
    // A labctl that died may have left half a line.
    keep_whole_lines(&mut copy);
    let first_new_line = memchr::memchr_iter(b'\n', &copy).count() + 1;

    let exec =
        Exec { service: GATEWAY.into(), ..Exec::new(["sh", "-c", PRINT_FROM_LINE, &first_new_line.to_string()]) };
    let mut new = Vec::new();
    worker.command(&exec)?.cancel_on(cancel).timeout(Span::seconds(60)).stream(&mut new)?.required_to(ACTION)?;
    keep_whole_lines(&mut new);
    let new = worker.secrets.redact(&String::from_utf8_lossy(&new));
    if !new.is_empty() {
        let mut file = File::options().create(true).append(true).open(&path).doing_in_lab(ACTION)?;
        file.set_len(copy.len() as u64).and_then(|()| file.write_all(new.as_bytes())).doing_in_lab(ACTION)?;
    }
    Ok(())
}

/// The last thing that the model said in the copy.
pub fn last_message(journal: &Journal) -> Option<String> {
    let copy = fs::read(journal.folder().join(TRAFFIC_FILE)).ok()?;
    agent::last_message_in_traffic(&String::from_utf8_lossy(&copy))
}

fn keep_whole_lines(bytes: &mut Vec<u8>) {
    bytes.truncate(memchr::memrchr(b'\n', bytes).map_or(0, |position| position + 1));
}
