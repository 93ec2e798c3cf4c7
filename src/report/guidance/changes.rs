//! Lists the files of guidance that differ between the sides of a comparison, and how many attempts met each.

use super::given::GivenGuidance;
use crate::diagnostic::Result;
use crate::files::FileSource;
use crate::guidance::{SKILL_FILE, front_matter};
use crate::lab::Lab;
use crate::ledger::{Ledger, ResultFilter, Uptake};
use crate::model::GuidanceKind;
use crate::report::side::ComparisonSide;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The most files that are listed, and the most lines of one file's diff.
const MAX_FILES: usize = 100;
const MAX_DIFF_LINES: usize = 200;

/// After this a diff is still right, but longer than need be.
const DIFF_TIME_LIMIT: Duration = Duration::from_millis(50);

#[derive(Debug, Serialize)]
pub struct GuidanceChanges {
    /// The most read come first.
    pub files: Vec<GuidanceChange>,
    /// How many more files differ.
    pub more: usize,
    /// How many attempts met any of the changes. `None` if some attempts' reading could not be seen.
    pub read: Option<ReadCount>,
    /// Whether a skill's description or an MCP server differs. A model is shown those without asking for them.
    #[serde(skip)]
    pub has_announced_change: bool,
}

#[derive(Debug, Serialize)]
pub struct GuidanceChange {
    pub kind: GuidanceKind,
    pub file: String,
    pub state: ChangeState,
    /// Counted on side B, or on side A for a file that B lacks. `None` as above.
    pub read: Option<ReadCount>,
    /// A unified diff from A to B, by line. Empty for a file that is not text.
    pub diff: Vec<String>,
    /// How many more lines the diff has.
    pub more_lines: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ChangeState {
    Added,
    Changed,
    Removed,
}

/// So many of so many graded attempts.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ReadCount {
    pub attempts: u32,
    pub out_of: u32,
}

/// Who on one side met its differing files. An attempt meets a file through the name that [`name_in_uptake`] gives.
#[derive(Default)]
struct SideReading {
    by_name: BTreeMap<(GuidanceKind, String), u32>,
    any: ReadCount,
    /// The kinds of which not all reading could be seen.
    unwatched: BTreeSet<GuidanceKind>,
}

impl GuidanceChanges {
    /// `None` if no file differs, or if a side has several variants. Only attempts at `assignments` are counted.
    pub fn between(
        lab: &Lab,
        ledger: &Ledger,
        sides: [&ComparisonSide; 2],
        assignments: &[&String],
    ) -> Result<Option<Self>> {
        let (Some(a), Some(b)) = (only_variant(lab, ledger, sides[0])?, only_variant(lab, ledger, sides[1])?) else {
            return Ok(None);
        };
        let mut files = differing_files(&a, &b);
        let (removed, in_b): (Vec<_>, Vec<_>) = files.iter().partition(|change| change.state == ChangeState::Removed);
        let filter = |side: &ComparisonSide| ResultFilter {
            assignments: assignments.iter().map(|&name| name.clone()).collect(),
            ..ResultFilter::of_batch(&side.batch)
        };
        let reading_a = SideReading::of(ledger, &filter(sides[0]), &a, &removed)?;
        let reading_b = SideReading::of(ledger, &filter(sides[1]), &b, &in_b)?;

        for change in &mut files {
            let (given, reading) =
                if change.state == ChangeState::Removed { (&a, &reading_a) } else { (&b, &reading_b) };
            change.read = name_in_uptake(given, change).and_then(|name| reading.count(change.kind, name));
        }
        let is_known = files.iter().all(|change| change.read.is_some());
        // What B lacks can have made a difference only if somebody on A read it.
        let any = if reading_b.any.attempts == 0 && reading_a.any.out_of > 0 { reading_a.any } else { reading_b.any };
        files.sort_by_key(|change| {
            (Reverse(change.read.map(|read| read.attempts)), change.state != ChangeState::Changed)
        });
        let has_announced_change = files.iter().any(|change| is_announced(change, &a, &b));
        let more = files.split_off(files.len().min(MAX_FILES)).len();
        for change in &mut files {
            let key = (change.kind, change.file.clone());
            change.add_diff(a.files.get(&key), b.files.get(&key));
        }
        Ok((!files.is_empty()).then_some(Self { files, more, read: is_known.then_some(any), has_announced_change }))
    }

    pub fn is_unread(&self) -> bool {
        self.read.is_some_and(|read| read.attempts == 0)
    }
}

fn is_announced(change: &GuidanceChange, a: &GivenGuidance, b: &GivenGuidance) -> bool {
    let settings_in = |given: &GivenGuidance| {
        let text = given.files.get(&(change.kind, change.file.clone()))?.read_text(&change.file).ok()?;
        Some(front_matter::split(&text).0.to_owned())
    };
    change.kind == GuidanceKind::Mcp || (change.file.ends_with(SKILL_FILE) && settings_in(a) != settings_in(b))
}

fn only_variant(lab: &Lab, ledger: &Ledger, side: &ComparisonSide) -> Result<Option<GivenGuidance>> {
    let mut variants = GivenGuidance::of_batch(lab, &ledger.batch(&side.batch)?)?;
    variants.retain(|given| side.variant.as_ref().is_none_or(|name| *name == given.variant));
    Ok(variants.pop().filter(|_| variants.is_empty()))
}

/// Each with no count and no diff yet.
fn differing_files(a: &GivenGuidance, b: &GivenGuidance) -> Vec<GuidanceChange> {
    let mut changes = Vec::new();
    for key in a.files.keys().chain(b.files.keys()).collect::<BTreeSet<_>>() {
        let state = match (a.files.get(key), b.files.get(key)) {
            // A frozen file's path ends in the digest of its content.
            (Some(FileSource::Frozen { path: old, .. }), Some(FileSource::Frozen { path: new, .. })) if old == new => {
                continue;
            }
            (Some(_), Some(_)) => ChangeState::Changed,
            (Some(_), None) => ChangeState::Removed,
            (None, _) => ChangeState::Added,
        };
        changes.push(GuidanceChange {
            kind: key.0,
            file: key.1.clone(),
            state,
            read: None,
            diff: Vec::new(),
            more_lines: 0,
        });
    }
    changes
}

/// What an attempt has in its uptake if it has met the file: the page, the file itself, or `mcp/SERVER`. `None` for the
/// site's redirects, whose effect is not traced.
fn name_in_uptake(given: &GivenGuidance, GuidanceChange { kind, file, .. }: &GuidanceChange) -> Option<String> {
    match kind {
        GuidanceKind::Page if file.ends_with("_redirects") => None,
        GuidanceKind::Page => Some(given.pages.name_of(file).into()),
        GuidanceKind::Mcp => Some(server_of(file.trim_end_matches(".json"))),
        _ => Some(file.clone()),
    }
}

/// `mcp/SERVER` from a longer name that begins with that.
fn server_of(name: &str) -> String {
    name.split('/').take(2).collect::<Vec<_>>().join("/")
}

impl SideReading {
    fn of(ledger: &Ledger, filter: &ResultFilter, given: &GivenGuidance, changes: &[&GuidanceChange]) -> Result<Self> {
        let wanted: BTreeSet<_> =
            changes.iter().filter_map(|change| Some((change.kind, name_in_uptake(given, change)?))).collect();
        let mut reading = Self::default();
        if changes.is_empty() {
            return Ok(reading);
        }
        let kinds: BTreeSet<GuidanceKind> = wanted.iter().map(|(kind, _)| *kind).collect();
        given.for_each_graded(ledger, filter, |_, Uptake { watched, items }| {
            let read = items.into_iter().filter(|item| !item.missing);
            let mut met: BTreeSet<_> = read
                .map(|item| (item.kind, if item.kind == GuidanceKind::Mcp { server_of(&item.name) } else { item.name }))
                .collect();
            // Every agent is given its instructions, without having to look for them.
            met.extend(wanted.iter().filter(|(kind, _)| *kind == GuidanceKind::Instructions).cloned());
            met.retain(|key| wanted.contains(key));
            reading
                .unwatched
                .extend(kinds.iter().filter(|kind| **kind != GuidanceKind::Instructions && !watched.contains(kind)));
            reading.any.out_of += 1;
            reading.any.attempts += u32::from(!met.is_empty());
            met.into_iter().for_each(|key| *reading.by_name.entry(key).or_default() += 1);
        })?;
        Ok(reading)
    }

    /// `None` if nobody was seen to read it, and somebody may have.
    fn count(&self, kind: GuidanceKind, name: String) -> Option<ReadCount> {
        let attempts = self.by_name.get(&(kind, name)).copied().unwrap_or(0);
        (attempts > 0 || !self.unwatched.contains(&kind)).then_some(ReadCount { attempts, ..self.any })
    }
}

impl GuidanceChange {
    fn add_diff(&mut self, old: Option<&FileSource>, new: Option<&FileSource>) {
        let text =
            |source: Option<&FileSource>| source.map_or(Ok(String::new()), |source| source.read_text(&self.file));
        let (Ok(old), Ok(new)) = (text(old), text(new)) else { return };
        let diff = similar::TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_lines(&old, &new);
        let diff = diff.unified_diff().missing_newline_hint(false).to_string();
        // A built page may be one very long line.
        self.diff = diff.lines().take(MAX_DIFF_LINES).map(|line| line.chars().take(1000).collect()).collect();
        self.more_lines = diff.lines().count() - self.diff.len();
    }
}
