//! Reads what the checks print as the Test Anything Protocol (TAP), in the forms that real test tools write.
//!
//! A result is a line such as `ok 1 - name` or `not ok 2 - name`, and a plan, `1..N`, says how many results there are.
//! Subtests are indented by four spaces. They come before their parent's result, or after it in braces. The comments and
//! the YAML block that follow a result are its evidence. Several reports may follow one another.

use super::tap_line::{self, parse_plan, parse_result, strip_ignoring_case};
use super::{MAX_DEPTH, MAX_RESULTS, append_evidence, node_crash, truncate_evidence};
use crate::model::Criterion;
use crate::outcome::TestReport;
use std::ops::ControlFlow;

/// What a text holds.
pub struct FoundTap<'a> {
    /// `None` if it has no TAP.
    pub report: Option<TestReport>,
    /// The lines that are no part of TAP.
    pub other_lines: Vec<&'a str>,
}

/// The tests at one depth since their parent began.
#[derive(Default)]
struct Level {
    /// How many results the plan announced, if there has been one.
    plan: Option<usize>,
    /// How many results there have been at this depth.
    results: usize,
    /// The criteria from those results and from their subtests.
    criteria: Vec<Criterion>,
}

/// Reads the checks' whole output.
pub fn read(text: &str) -> FoundTap<'_> {
    let mut reader = Reader { has_bats_timing: tap_line::has_bats_timing(text), ..Reader::default() };
    reader.report.has_plan = true;
    let mut lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).peekable();
    while let Some(line) = lines.next() {
        if reader.read_line(line, lines.peek().copied().unwrap_or_default()).is_break() {
            break;
        }
    }
    reader.end_report();
    FoundTap { report: reader.is_tap.then_some(reader.report), other_lines: reader.other_lines }
}

/// The state of reading the output line by line.
#[derive(Default)]
struct Reader<'a> {
    /// All the reports that have ended, as one.
    report: TestReport,
    other_lines: Vec<&'a str>,
    /// Whether any line so far was recognised as TAP.
    is_tap: bool,
    has_bats_timing: bool,
    /// Whether `prove` has named a file, so that it will print its own `ok` after that file's report.
    is_under_prove: bool,
    /// The levels that are open, outermost first.
    levels: Vec<Level>,
    /// The results whose subtests follow in braces that are still open, each with its depth.
    braced_parents: Vec<(usize, Criterion)>,
    /// The depth of the criterion that further evidence belongs to. `None` if the last result is not a criterion, or
    /// a plan or a header has come since.
    evidence_depth: Option<usize>,
    /// The comments since the last result, and those before it.
    comments: Vec<&'a str>,
    comments_before_result: Vec<&'a str>,
    /// The indent of the YAML block that is open.
    block_indent: Option<usize>,
    /// Whether the line before was a result, which a YAML block must follow directly.
    follows_result: bool,
    /// Whether the present report has a `TAP version` or `# Subtest` line, as a test runner prints.
    has_header: bool,
    /// How many results there have been, at all depths.
    results: usize,
}

impl<'a> Reader<'a> {
    /// Returns `Break` when the rest of the output is not to be read.
    fn read_line(&mut self, line: &'a str, next_line: &str) -> ControlFlow<()> {
        let text = line.trim_start_matches(' ');
        let indent = line.len() - text.len();
        let follows_result = std::mem::take(&mut self.follows_result);
        if let Some(block_indent) = self.block_indent {
            self.read_block_line(line, indent, block_indent);
            return ControlFlow::Continue(());
        }
        let depth = indent / 4;
        let is_valid_depth = indent.is_multiple_of(4) && depth < MAX_DEPTH;
        // Ordinary output can look like a result, so an indented one or a bare "ok" counts only after other TAP.
        let may_be_result = is_valid_depth && (self.is_tap || (depth == 0 && text != "ok"));
        if text == "---" && follows_result && indent > 0 {
            self.block_indent = Some(indent);
        } else if let Some(reason) = strip_ignoring_case(text, "Bail out!") {
            self.is_tap = true;
            self.fail(format!("the checks bailed out: {}", reason.trim()));
            return ControlFlow::Break(());
        } else if is_valid_depth && let Some(count) = parse_plan(text) {
            self.add_plan(depth, count);
        } else if self.is_under_prove && self.is_report_whole() && tap_line::is_prove_verdict(line) {
            self.end_report();
        } else if may_be_result && self.read_result(text, depth, next_line) {
            if self.results > MAX_RESULTS {
                self.fail(format!("the checks printed more than {MAX_RESULTS} results"));
                return ControlFlow::Break(());
            }
        } else if text == "}"
            && let Some((_, parent)) = self.braced_parents.pop_if(|(parent_depth, _)| *parent_depth * 4 == indent)
        {
            self.add_result(depth, parent);
        } else if text.starts_with("TAP version") || text.starts_with("# Subtest") {
            if indent == 0 && self.is_report_whole() {
                self.end_report();
            }
            self.has_header = true;
            self.is_tap = true;
            self.evidence_depth = None;
        } else if let Some(comment) = text.strip_prefix('#') {
            let comment = comment.strip_prefix(' ').unwrap_or(comment);
            self.comments.push(comment);
            self.add_evidence(comment);
        } else {
            self.read_other_line(line, indent);
        }
        ControlFlow::Continue(())
    }

    /// Returns false if `text` is not a result.
    fn read_result(&mut self, text: &str, depth: usize, next_line: &str) -> bool {
        // A name can end with a brace too, so the next line must be a subtest's or the closing one.
        let next_text = next_line.trim_start();
        let has_subtests = next_text == "}" || (next_line.len() - next_text.len() > depth * 4 && next_text != "---");
        let before_brace = text.strip_suffix(" {").filter(|_| has_subtests);
        let text = before_brace.unwrap_or(text);
        let text = if self.has_bats_timing { tap_line::without_bats_timing(text) } else { text.to_owned() };
        let Some(result) = parse_result(&text) else { return false };

        if depth == 0 && self.is_report_whole() && tap_line::is_first_result(&text) {
            self.end_report();
        }
        self.results += 1;
        self.is_tap = true;
        self.comments_before_result = std::mem::take(&mut self.comments);
        if before_brace.is_some() {
            self.braced_parents.push((depth, result));
            self.evidence_depth = None;
        } else {
            self.add_result(depth, result);
        }
        true
    }

    fn read_other_line(&mut self, line: &'a str, indent: usize) {
        self.other_lines.push(line);
        self.is_under_prove |= tap_line::is_prove_file_heading(line);
        // mocha indents a failure's message, and gives it no other mark.
        if indent > 0 {
            self.add_evidence(line.trim_start());
        }
    }

    /// Whether the present report has a plan and as many results as that says, so that more TAP begins another.
    fn is_report_whole(&self) -> bool {
        self.levels.first().is_some_and(|level| level.plan == Some(level.results))
    }

    /// Checks the present report, and adds its criteria to those of the earlier ones.
    fn end_report(&mut self) {
        let has_open_subtests = self.levels.iter().skip(1).any(|level| level.results > 0);
        if has_open_subtests || self.block_indent.is_some() || !self.braced_parents.is_empty() {
            self.fail("the checks' output breaks off in the middle of a test".into());
        }
        let has_plan = self.levels.first().is_some_and(|level| level.plan.is_some());
        // A script's bare result lines may do without a plan, but a test runner always ends with one.
        if std::mem::take(&mut self.has_header) && !has_plan {
            self.fail("the checks printed no plan".into());
        }
        if !self.levels.is_empty() {
            self.report.has_plan &= has_plan;
            // The plan of one report cannot show that a later one is missing.
            self.report.plan_came_first &= self.report.criteria.is_empty() && !self.is_under_prove;
        }
        let criteria = self.close(0);
        self.report.criteria.extend(criteria);
        self.evidence_depth = None;
    }

    /// Reads a line inside a YAML block. Whatever it looks like, it is never a result or a plan.
    fn read_block_line(&mut self, line: &str, line_indent: usize, block_indent: usize) {
        let text = line.trim_start();
        let is_outermost = line_indent == block_indent;
        if is_outermost && text == "..." {
            self.block_indent = None;
            return;
        }
        // This is how `node --test` reports a test file that crashed.
        if is_outermost
            && text.starts_with("exitCode:")
            && node_crash::may_be_fault_of_checks(&self.comments_before_result)
        {
            self.fail("a test file crashed".into());
        }
        // Only the block's own indent is taken off, so that nested YAML keeps its shape.
        let has_block_indent = line.len() - text.len() >= block_indent;
        let evidence = if has_block_indent { line.get(block_indent..).unwrap_or(text) } else { text };
        self.add_evidence(evidence);
    }

    fn add_plan(&mut self, depth: usize, count: usize) {
        if depth == 0 && self.is_report_whole() {
            self.end_report();
        }
        self.is_tap = true;
        self.evidence_depth = None;
        self.report.plan_came_first |= depth == 0 && self.results == 0;
        if self.level(depth).plan.replace(count).is_some() {
            self.fail("the checks printed two plans".into());
        }
    }

    /// Adds a result, which is the parent of all the deeper results that are still open.
    fn add_result(&mut self, depth: usize, mut result: Criterion) {
        let mut children = self.close(depth + 1);
        let level = self.level(depth);
        level.results += 1;
        if result.name.is_empty() {
            result.name = format!("test {}", level.results);
        }
        // A test is a criterion only when it has no subtests, or fails for a reason of its own.
        let is_criterion =
            children.is_empty() || (!result.passed && children.iter().all(|child| child.passed || child.skipped));
        for child in &mut children {
            child.name = format!("{} > {}", result.name, child.name);
            if result.is_todo() && !child.skipped {
                child.mark_as_todo();
            }
            child.skipped |= result.skipped;
        }
        level.criteria.extend(children);
        if is_criterion {
            level.criteria.push(result);
        }
        self.evidence_depth = is_criterion.then_some(depth);
        self.follows_result = true;
    }

    /// Appends a line to the evidence of the last result, if that is a criterion and has room.
    fn add_evidence(&mut self, line: &str) {
        let Some(depth) = self.evidence_depth else { return };
        let Some(criterion) = self.levels.get_mut(depth).and_then(|level| level.criteria.last_mut()) else { return };
        append_evidence(&mut criterion.evidence, line);
    }

    /// The level at `depth`, which is opened if need be.
    fn level(&mut self, depth: usize) -> &mut Level {
        if self.levels.len() <= depth {
            self.levels.resize_with(depth + 1, Level::default);
        }
        &mut self.levels[depth]
    }

    /// Ends the levels from `depth` inwards, checks each against its plan, and returns their criteria.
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

    /// Records why the output is not a whole report. Only the first reason is kept.
    fn fail(&mut self, fault: String) {
        self.report.fault.get_or_insert(truncate_evidence(&fault));
    }
}

#[cfg(test)]
#[path = "tap_tests.rs"]
mod tests;
