//! Reads the Test Anything Protocol as `node --test` and bats write it.

use crate::model::Criterion;
use crate::outcome::Tap;

const LONGEST_EVIDENCE: usize = 8 << 10;
const MOST_RESULTS: usize = 10_000;
const DEEPEST: usize = 32;

/// The tests at one depth since their parent began.
#[derive(Default)]
struct Level {
    plan: Option<usize>,
    results: usize,
    criteria: Vec<Criterion>,
}

/// `None` if the text holds no TAP.
pub fn read(text: &str) -> Option<Tap> {
    let mut reader = Reader { levels: vec![Level::default()], ..Reader::default() };
    for line in text.lines() {
        if !reader.read_line(line.trim_end()) {
            break;
        }
    }
    if reader.levels.iter().skip(1).any(|level| level.results > 0) || reader.block.is_some() {
        reader.fail("the checks' output breaks off in the middle of a test".into());
    }
    reader.report.has_plan = reader.levels[0].plan.is_some();
    // A script's bare result lines may do without a plan, but a test runner always ends with one.
    if reader.has_header && !reader.report.has_plan {
        reader.fail("the checks printed no plan".into());
    }
    reader.report.criteria = reader.close(0);
    reader.is_tap.then_some(reader.report)
}

#[derive(Default)]
struct Reader {
    report: Tap,
    is_tap: bool,
    levels: Vec<Level>,
    /// The depth of the result that comments are about, and whether it is a criterion itself.
    subject: Option<(usize, bool)>,
    /// The indent of the YAML block that is open.
    block: Option<usize>,
    follows_result: bool,
    has_header: bool,
    results: usize,
}

impl Reader {
    /// Returns false when the rest is not to be read.
    fn read_line(&mut self, line: &str) -> bool {
        let text = line.trim_start_matches(' ');
        let indent = line.len() - text.len();
        let follows_result = std::mem::take(&mut self.follows_result);
        if let Some(block) = self.block {
            self.read_block_line(line, indent == block, block);
            return true;
        }
        let depth = Some(indent / 4).filter(|depth| indent.is_multiple_of(4) && *depth < DEEPEST);
        if text == "---" && follows_result && indent > 0 {
            self.block = Some(indent);
        } else if let Some(reason) = strip_ignoring_case(text, "Bail out!") {
            self.is_tap = true;
            self.fail(format!("the checks bailed out: {}", reason.trim()));
            return false;
        } else if let Some((depth, count)) = depth.zip(plan(text)) {
            (self.is_tap, self.subject) = (true, None);
            self.report.plan_came_first |= depth == 0 && self.results == 0;
            if self.level(depth).plan.replace(count).is_some() {
                self.fail("the checks printed two plans".into());
            }
        } else if let Some((depth, result)) =
            depth.zip(result(text)).filter(|(depth, _)| self.is_tap || (*depth == 0 && text != "ok"))
        {
            self.results += 1;
            if self.results > MOST_RESULTS {
                self.fail(format!("the checks printed more than {MOST_RESULTS} results"));
                return false;
            }
            self.add(depth, result);
        } else if text.starts_with("TAP version") || text.starts_with("# Subtest") {
            self.has_header = true;
            (self.is_tap, self.subject) = (true, None);
        } else if let Some(comment) = text.strip_prefix('#') {
            self.add_evidence(comment.strip_prefix(' ').unwrap_or(comment));
        }
        true
    }

    fn read_block_line(&mut self, line: &str, is_outermost: bool, indent: usize) {
        let text = line.trim_start();
        if is_outermost && text == "..." {
            self.block = None;
            return;
        }
        // This is how `node --test` reports a test file that crashed.
        if is_outermost && text.starts_with("exitCode:") {
            self.fail("a test file crashed".into());
        }
        self.add_evidence(line.get(indent..).filter(|_| line.len() - text.len() >= indent).unwrap_or(text));
    }

    fn add(&mut self, depth: usize, mut result: Criterion) {
        let mut children = self.close(depth + 1);
        let level = self.level(depth);
        level.results += 1;
        if result.name.is_empty() {
            result.name = format!("test {}", level.results);
        }
        // A parent counts only when it has no subtests, or fails for a reason of its own.
        let counts =
            children.is_empty() || (!result.passed && children.iter().all(|child| child.passed || child.skipped));
        for child in &mut children {
            child.name = format!("{} > {}", result.name, child.name);
            child.skipped |= result.skipped;
        }
        level.criteria.extend(children.into_iter().chain(counts.then_some(result)));
        (self.is_tap, self.subject, self.follows_result) = (true, Some((depth, counts)), true);
    }

    fn add_evidence(&mut self, line: &str) {
        let criterion = self
            .subject
            .filter(|(_, counts)| *counts)
            .and_then(|(depth, _)| self.levels.get_mut(depth)?.criteria.last_mut());
        if let Some(criterion) = criterion.filter(|criterion| criterion.evidence.len() < LONGEST_EVIDENCE) {
            let separator = if criterion.evidence.is_empty() { "" } else { "\n" };
            criterion.evidence = shortened(&format!("{}{separator}{line}", criterion.evidence));
        }
    }

    fn level(&mut self, depth: usize) -> &mut Level {
        if self.levels.len() <= depth {
            self.levels.resize_with(depth + 1, Level::default);
        }
        &mut self.levels[depth]
    }

    /// Ends the levels from `depth` inwards, holding each to its plan.
    fn close(&mut self, depth: usize) -> Vec<Criterion> {
        let mut criteria = Vec::new();
        for level in self.levels.split_off(depth.min(self.levels.len())) {
            if let Some(planned) = level.plan.filter(|planned| *planned != level.results) {
                self.fail(format!("the checks planned {planned} results and printed {}", level.results));
            }
            criteria.extend(level.criteria);
        }
        criteria
    }

    fn fail(&mut self, fault: String) {
        self.report.fault.get_or_insert(shortened(&fault));
    }
}

fn plan(text: &str) -> Option<usize> {
    text.strip_prefix("1..")?.split('#').next()?.trim_end().parse().ok()
}

fn result(text: &str) -> Option<Criterion> {
    let (passed, rest) =
        text.strip_prefix("not ok").map(|rest| (false, rest)).or(text.strip_prefix("ok").map(|rest| (true, rest)))?;
    let rest = Some(rest).filter(|rest| rest.is_empty() || rest.starts_with(' '))?.trim_start();
    let (first, after) = rest.split_once(' ').unwrap_or((rest, ""));
    let rest = if first.bytes().all(|byte| byte.is_ascii_digit()) { after.trim_start() } else { rest };
    let mut characters = rest.strip_prefix("- ").unwrap_or(if rest == "-" { "" } else { rest }).chars();
    let (mut name, mut directive) = (String::new(), None);
    while let Some(character) = characters.next() {
        let ahead = characters.as_str();
        match character {
            '\\' if ahead.starts_with(['\\', '#']) => name.extend(characters.next()),
            '#' if (name.is_empty() || name.ends_with(' ')) && is_directive(ahead.trim_start()) => {
                directive = Some(ahead.trim());
                break;
            }
            _ => name.push(character),
        }
    }
    let name = name.trim().chars().take(500).collect();
    Some(Criterion { name, passed, skipped: directive.is_some(), evidence: shortened(directive.unwrap_or_default()) })
}

fn is_directive(text: &str) -> bool {
    let is_word = |rest: &str| !rest.starts_with(char::is_alphanumeric);
    ["skipped", "skip", "todo"].iter().any(|word| strip_ignoring_case(text, word).is_some_and(is_word))
}

fn strip_ignoring_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Keeps evidence to a size that suits a ledger row. The whole output is saved beside the work.
pub fn shortened(text: &str) -> String {
    match (LONGEST_EVIDENCE..text.len()).find(|end| text.is_char_boundary(*end)) {
        Some(end) => format!("{} […]", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
#[path = "tap_tests.rs"]
mod tests;
