//! `labctl gc` saves the work of workers that nothing is looking after any more, and removes them.
//!
//! Those are the workers of a labctl that died, and orphans, which the ledger does not know. With `--older-than` it also
//! frees disk space by deleting the files of old attempts.

use super::invocation::new_runtime;
use super::{ExitStatus, Invocation};
use crate::batch::{Orphan, RescuedWork, Runner};
use crate::diagnostic::{Error, Result};
use crate::ledger::Ledger;
use crate::model::{Span, counted};
use crate::review::FindingList;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Also delete the saved work and logs of attempts older than this, such as 30d, unless an open finding cites them;
    /// their results stay on record
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Span>,
    /// Also save and remove the workers that a deleted lab has left. `labctl doctor` gives that lab's id
    #[arg(long, value_name = "LAB_ID")]
    orphans_of: Option<String>,
    /// Remove orphans, the workers that the ledger does not know, without saving their work
    #[arg(long)]
    discard: bool,
}

/// What was cleared up. `--json` prints it.
#[derive(Default, serde::Serialize)]
struct Cleanup {
    /// Attempts of a labctl that died, which have been ended.
    recovered: usize,
    /// Workers that were this lab's but were not in the ledger, and have been removed.
    strays: usize,
    /// What was saved from those of them that the ledger had never heard of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    orphans: Vec<RescuedWork>,
    /// Old attempts whose files have been deleted.
    freed: usize,
    /// Old attempts that have kept their files, because an open finding cites them.
    kept: usize,
    /// Attempts, workers and hosts that could not be cleared up.
    failed: usize,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    ledger.require_current_format()?;
    ledger.require_writable()?;
    let mut cleanup = Cleanup::default();
    // Becoming a runner would create a ledger in a lab that has none.
    if ledger.is_lasting() {
        invocation.as_runner(|runner| clear_up(runner, args.older_than, &mut cleanup))?;
    }
    for orphan in find_orphans(invocation, &ledger, args)? {
        match remove_orphan(invocation, &orphan, args) {
            Ok(rescued) => {
                cleanup.strays += 1;
                cleanup.orphans.extend(rescued);
            }
            Err(error) => {
                ui::print_error(&error);
                cleanup.failed += 1;
            }
        }
    }
    if invocation.json {
        ui::print_json(&cleanup);
    } else {
        let mut summary = format!(
            "ended {} left by a labctl that died, removed {}",
            counted(cleanup.recovered, "attempt"),
            counted(cleanup.strays, "stray worker")
        );
        if args.older_than.is_some() {
            summary += &format!(", deleted the files of {}", counted(cleanup.freed, "old attempt"));
        }
        if cleanup.kept > 0 {
            summary += &format!(", kept those of {} that open findings cite", cleanup.kept);
        }
        ui::print(&summary);
    }
    Ok(ExitStatus::from_failure_count(cleanup.failed))
}

/// This lab's orphans, and those of the deleted lab that the operator has named.
fn find_orphans(invocation: &Invocation, ledger: &Ledger, args: &Args) -> Result<Vec<Orphan>> {
    let search = invocation.search_for_orphans(ledger)?;
    let mut orphans = search.own()?;
    let Some(named) = &args.orphans_of else { return Ok(orphans) };
    let Some(other) = search.of_other_labs()?.into_iter().find(|other| other.lab.as_ref() == named) else {
        return Err(Error::not_found(format!("no other lab with the id `{named}` has orphans"))
            .hint("`labctl doctor` lists those that have"));
    };
    if other.is_lab_there {
        return Err(Error::bad_input(format!("the lab {named} is still in {}", other.folder.display()))
            .hint("run `labctl gc` there"));
    }
    orphans.extend(other.orphans);
    Ok(orphans)
}

/// Returns what was saved, or `None` if the work was to be discarded.
fn remove_orphan(invocation: &Invocation, orphan: &Orphan, args: &Args) -> Result<Option<RescuedWork>> {
    let lab = &invocation.lab;
    if args.discard {
        orphan.discard(lab, new_runtime)?;
        ui::print_stderr(&format!("removed the orphan {} without saving its work", orphan.id()));
        return Ok(None);
    }
    lab.create_state_folder()?;
    let rescued = orphan.rescue(lab, new_runtime)?;
    ui::print_stderr(&rescued.describe());
    Ok(Some(rescued))
}

fn clear_up(runner: &Runner, older_than: Option<Span>, cleanup: &mut Cleanup) -> Result<()> {
    let recovered = runner.recover(None)?;
    cleanup.recovered = recovered.done;
    cleanup.failed += recovered.failed;
    for kind in runner.ledger.runtimes_used()? {
        let strays = runner.remove_strays(&*runner.runtime(kind));
        cleanup.strays += strays.done;
        cleanup.failed += strays.failed;
    }
    if let Some(age) = older_than {
        let open = FindingList::of_lab(runner.ledger)?.findings.into_iter().filter(|finding| finding.state.is_open());
        let attempts = runner.free_older_than(age, &open.flat_map(|finding| finding.attempts).collect())?;
        cleanup.freed = attempts.freed;
        cleanup.kept = attempts.kept;
    }
    runner.cancel.check()
}
