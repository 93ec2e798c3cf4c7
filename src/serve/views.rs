//! Gathers the data for each of the dashboard's pages. `routes` renders it with a template, or sends it as JSON.

use super::attempt::{AttemptPage, TranscriptTail};
use super::diff::AttemptDiff;
use super::folder::{AttemptFolder, FileTail};
use super::steps::StepsPage;
use crate::diagnostic::{Error, Result};
use crate::lab::Lab;
use crate::ledger::{LATEST, Ledger, ResultFilter};
use crate::model::{AttemptId, BatchId, Share};
use crate::report::{self, BatchListEntry, BatchReport, Comparison, ComparisonSide};
use crate::review::{Finding, FindingList};
use crate::statistics::Measure;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};
use strum::VariantNames;

const BATCHES_PER_PAGE: u32 = 30;
/// The highest page number that is accepted, which keeps the number of rows to skip from overflowing.
const MAX_PAGE: u32 = 999_999;
/// How much of the end of a file its page shows.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// One request, with the lab and ledger to answer it from.
pub struct ViewRequest<'a> {
    pub lab: &'a Lab,
    pub ledger: Ledger,
    /// The parameters in the request's path and query, by name.
    pub parameters: HashMap<String, String>,
}

impl ViewRequest<'_> {
    /// The parameter `name`. An empty one, as a form sends for a blank field, counts as absent.
    fn optional(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The parameter `name`, or an error if it is absent or empty.
    pub fn required(&self, name: &str) -> Result<&str> {
        self.optional(name).ok_or_else(|| Error::bad_input(format!("the address needs the parameter `{name}`")))
    }

    /// The batch that the request names, or else the latest.
    pub fn batch(&self) -> Result<BatchId> {
        match self.named_batch()?.or(self.ledger.batch_to_show()?) {
            Some(batch) => Ok(batch),
            None => self.ledger.find_batch(LATEST),
        }
    }

    fn named_batch(&self) -> Result<Option<BatchId>> {
        self.optional("batch").map(|given| self.ledger.find_batch(given)).transpose()
    }

    /// The parameter `name`, which must be a number from 1 if it is given.
    fn number(&self, name: &str) -> Result<Option<u32>> {
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|number| *number > 0)
                .ok_or_else(|| Error::bad_input(format!("the parameter `{name}` must be a number from 1")))
        };
        self.optional(name).map(parse).transpose()
    }

    /// The attempt that the request names, which may not exist.
    pub fn attempt(&self) -> Result<AttemptId> {
        Ok(self.required("attempt")?.to_owned().into())
    }
}

pub fn batch_report(request: &ViewRequest) -> Result<BatchReport> {
    BatchReport::of(request.lab, &request.ledger, &request.batch()?)
}

/// One page of the list of batches, newest first.
pub fn batch_list(request: &ViewRequest) -> Result<Value> {
    let Ok(page @ 1..=MAX_PAGE) = request.optional("page").unwrap_or("1").parse::<u32>() else {
        return Err(Error::bad_input(format!("the parameter `page` must be a number from 1 to {MAX_PAGE}")));
    };
    // Asking for one row more than fits shows whether there is another page.
    let rows = request.ledger.batch_rows((page - 1) * BATCHES_PER_PAGE, BATCHES_PER_PAGE + 1)?;
    let has_more = rows.len() > BATCHES_PER_PAGE as usize;
    let mut batches = Vec::new();
    for row in rows.into_iter().take(BATCHES_PER_PAGE as usize) {
        batches.push(BatchListEntry::read(&request.ledger, row)?);
    }
    Ok(json!({"page": page, "has_more": has_more, "batches": batches}))
}

/// Which assignments have reached the pass rate `threshold`, over all batches.
pub fn tiers(request: &ViewRequest) -> Result<Value> {
    let threshold = request.optional("threshold").unwrap_or(report::DEFAULT_THRESHOLD);
    let threshold: Share = threshold.parse().map_err(Error::bad_input)?;
    let standings = report::standings(&request.ledger, &ResultFilter::default(), threshold)?;
    Ok(json!({"threshold": threshold, "standings": standings}))
}

/// The comparison of the variants or batches that the parameters `a` and `b` name.
pub fn comparison(request: &ViewRequest) -> Result<Comparison> {
    let given = [request.required("a")?, request.required("b")?];
    let [a, b] = ComparisonSide::find_both(&request.ledger, given, request.named_batch()?.as_ref())?;
    let measure = request
        .optional("measure")
        .map(|name| name.parse().map_err(|_| Error::unknown("measure", name, Measure::VARIANTS.iter().copied())));
    Comparison::of(request.lab, &request.ledger, a, b, &[], measure.transpose()?)
}

/// The variants and batches to suggest on the form, and the comparison itself once the form has been filled in.
pub fn comparison_form(request: &ViewRequest) -> Result<Value> {
    let batch = request.batch()?;
    let variants: BTreeSet<String> =
        request.ledger.verdict_counts(&batch)?.into_iter().map(|count| count.variant).collect();
    // A name means the newest batch that has it, so an older one is offered by its id.
    let mut names = BTreeSet::new();
    let batches = request.ledger.batch_rows(0, BATCHES_PER_PAGE)?.into_iter();
    let batches =
        batches.map(|row| row.name.filter(|name| names.insert(name.clone())).unwrap_or(row.batch.to_string()));
    let sides: Vec<String> = variants.into_iter().chain(batches).collect();
    let comparison = if request.optional("a").is_some() { Some(comparison(request)?) } else { None };
    Ok(
        json!({"batch": request.named_batch()?, "sides": sides, "measures": Measure::VARIANTS, "comparison": comparison}),
    )
}

/// An attempt with one page of its transcript.
pub fn attempt(request: &ViewRequest) -> Result<AttemptPage<StepsPage>> {
    AttemptPage::of(&request.ledger, request.attempt()?, || steps(request))
}

/// An attempt with the end of its transcript.
pub fn attempt_with_tail(request: &ViewRequest) -> Result<AttemptPage<TranscriptTail>> {
    let attempt = request.attempt()?;
    AttemptPage::of(&request.ledger, attempt.clone(), || TranscriptTail::of(&request.ledger, &attempt))
}

/// The page of an attempt's transcript that has the step `step`, and the steps that match the search `q`.
pub fn steps(request: &ViewRequest) -> Result<StepsPage> {
    let attempt = request.attempt()?;
    AttemptFolder::find(&request.ledger, &attempt)?;
    StepsPage::of(&request.ledger, &attempt, request.number("step")?.unwrap_or(1), request.optional("q"))
}

/// The findings of one batch, or of all.
#[derive(Serialize)]
pub struct FindingsPage {
    batch: Option<BatchId>,
    #[serde(flatten)]
    list: FindingList,
}

pub fn findings(request: &ViewRequest) -> Result<FindingsPage> {
    let batch = request.named_batch()?;
    let list = match &batch {
        Some(batch) => FindingList::of_batch(&request.ledger, batch)?,
        None => FindingList::of_lab(&request.ledger)?,
    };
    Ok(FindingsPage { batch, list })
}

pub fn finding(request: &ViewRequest) -> Result<Finding> {
    FindingList::of_lab(&request.ledger)?.find(request.required("finding")?).cloned()
}

/// The end of one of an attempt's files, and the lines around the one that the parameter `line` names.
#[derive(Serialize)]
pub struct FilePage {
    attempt: AttemptId,
    path: String,
    #[serde(flatten)]
    tail: FileTail,
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<(u32, String)>>,
}

pub fn file(request: &ViewRequest) -> Result<FilePage> {
    let attempt = request.attempt()?;
    let path = request.required("path")?;
    let folder = AttemptFolder::find(&request.ledger, &attempt)?;
    let lines = request.number("line")?.map(|line| folder.lines_around(path, line)).transpose()?;
    Ok(FilePage { attempt, path: path.into(), tail: folder.read_tail(path, MAX_FILE_BYTES)?, lines })
}

/// The differences between the attempts that the parameters `a` and `b` name.
pub fn diff(request: &ViewRequest) -> Result<AttemptDiff> {
    AttemptDiff::of(&request.ledger, request.required("a")?, request.required("b")?)
}
