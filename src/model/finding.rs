//! The words for findings: things learnt from attempts, with the quotes that show them.

use super::AttemptId;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fmt;
use strum::{Display, EnumString};

/// A finding's id. It is a digest of what the finding is about, and so is the same in every batch and every lab.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FindingId(String);

/// What made a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FindingSource {
    /// The operator, with `labctl note`.
    Note,
    /// `labctl review`, with no model.
    Pattern,
    /// The agent of `labctl review --agent`.
    Model,
}

/// What has been decided about a finding.
// The variants have plain comments, because clap would print doc comments in `--help`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Display, EnumString, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FindingState {
    // Nothing has been decided.
    #[default]
    Open,
    Confirmed,
    // It was marked as fixed, and a later batch has it again. This state is never stored.
    Returned,
    // A known issue, which needs no more attention here.
    Known,
    Fixed,
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display, EnumString, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum FindingSeverity {
    Low,
    Medium,
    High,
}

/// A quote from one attempt, with its place: a step of the transcript, or else a line of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    pub attempt: AttemptId,
    pub step: Option<u32>,
    /// Relative to the attempt's folder, such as `logs/harper.log`.
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<u32>,
    pub quote: String,
}

impl FindingId {
    /// The id for `subject`, which must tell the finding from all others of its `source`.
    pub fn of(source: FindingSource, subject: &str) -> Self {
        let digest = hex::encode(Sha256::digest(format!("{source}\n{subject}")));
        Self(format!("f{}", &digest[..11]))
    }

    /// The id of a finding that a person or a model has put in words. Case and spacing make no difference.
    pub fn of_words(source: FindingSource, class: &str, text: &str) -> Self {
        let words: Vec<&str> = text.split_whitespace().collect();
        Self::of(source, &format!("{}\n{}", normal_class(class), words.join(" ").to_lowercase()))
    }
}

impl AsRef<str> for FindingId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<String> for FindingId {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FindingState {
    /// Whether somebody has yet to look at the finding or to act on it.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Open | Self::Confirmed | Self::Returned)
    }
}

impl Citation {
    pub fn of_step(attempt: &AttemptId, step: u32, quote: String) -> Self {
        Self { attempt: attempt.clone(), step: Some(step), file: None, line: None, quote }
    }

    pub fn of_line(attempt: &AttemptId, file: &str, line: u32, quote: String) -> Self {
        Self { attempt: attempt.clone(), step: None, file: Some(file.into()), line: Some(line), quote }
    }
}

/// The one spelling of a finding's class: `Doc gap` and `doc_gap` are both `doc-gap`.
pub fn normal_class(class: &str) -> String {
    let words = class.split(|c: char| c.is_whitespace() || "-_".contains(c)).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-").to_lowercase();
    match name.as_str() {
        "" => class.into(),
        "api-behavior" => "api-behaviour".into(),
        "dx" => "developer-experience".into(),
        _ => name,
    }
}
