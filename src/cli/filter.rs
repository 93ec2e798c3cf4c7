//! The flags with which `results`, `export` and `tiers` choose which attempts to read from the ledger.

use crate::diagnostic::Result;
use crate::ledger::{Ledger, ResultFilter};
use crate::model::{Cause, Verdict};

/// Chooses attempts by what they ran.
#[derive(clap::Args)]
pub struct ConditionFlags {
    /// Only attempts at this assignment; may be repeated
    #[arg(long, short, value_name = "NAME")]
    assignment: Vec<String>,
    /// Only attempts of this variant of the plan; may be repeated
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
}

/// Chooses attempts by their batch, by what they ran and by how they ended.
#[derive(clap::Args)]
pub struct FilterFlags {
    /// The id of the batch to read; may be repeated [default: the latest]
    #[arg(long, value_name = "ID")]
    batch: Vec<String>,
    /// Read every batch
    #[arg(long, conflicts_with = "batch")]
    all: bool,
    #[command(flatten)]
    condition: ConditionFlags,
    /// Only attempts with one of these verdicts, separated by commas; `none` means that the work could not
    /// be judged
    #[arg(long, value_delimiter = ',')]
    verdict: Vec<Verdict>,
    /// Only attempts that ended in one of these ways, separated by commas
    #[arg(long, value_delimiter = ',')]
    cause: Vec<Cause>,
}

impl ConditionFlags {
    /// The filter for these flags within `batches`, which are ids as the operator gave them; an empty list means all
    /// batches. Fails if a batch, an assignment or a variant is unknown.
    pub fn to_filter(&self, ledger: &Ledger, batches: &[String]) -> Result<ResultFilter> {
        let mut filter = ResultFilter {
            assignments: self.assignment.clone(),
            variants: self.variant.clone(),
            ..ResultFilter::default()
        };
        for given in batches {
            let batch = ledger.find_batch(given)?;
            if !filter.batches.contains(&batch) {
                filter.batches.push(batch);
            }
        }
        ledger.check_filter(&filter)?;
        Ok(filter)
    }
}

impl FilterFlags {
    /// The filter for these flags. With neither `--batch` nor `--all`, it covers the latest batch or, if variants are
    /// named, the latest that has them.
    pub fn to_filter(&self, ledger: &Ledger) -> Result<ResultFilter> {
        let batches = match ledger.latest_batch()? {
            Some(latest) if !self.all && self.batch.is_empty() => {
                let variants: Vec<&str> = self.condition.variant.iter().map(String::as_str).collect();
                let with_variants = if variants.is_empty() { None } else { ledger.latest_batch_with(&variants)? };
                vec![with_variants.unwrap_or(latest).to_string()]
            }
            _ => self.batch.clone(),
        };
        Ok(ResultFilter {
            verdicts: self.verdict.clone(),
            causes: self.cause.clone(),
            ..self.condition.to_filter(ledger, &batches)?
        })
    }
}
