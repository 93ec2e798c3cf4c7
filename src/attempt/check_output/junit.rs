//! Reads JUnit XML, which may stand among other text and may be several documents.
//!
//! Each `testcase` is a criterion, named after the suites around it. It has failed if it holds a `failure` or an
//! `error`, and decides nothing if it holds only `skipped`.

use super::{MAX_DEPTH, MAX_RESULTS, append_evidence, names};
use crate::model::Criterion;
use crate::outcome::TestReport;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

/// The names that tools give to a suite or a class when they have none. They would only make every name longer.
const PLACEHOLDER_NAMES: [&str; 5] = ["pytest", "test", "Mocha Tests", "Root Suite", "undefined"];

/// Where a document may begin.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Anywhere,
    /// At the start of a line or after an XML declaration, so that XML which is quoted in a message does not count.
    OwnLine,
}

/// What a text holds.
pub struct FoundJunit {
    /// `None` if it has no JUnit XML.
    pub report: Option<TestReport>,
    /// The text around the documents.
    pub other_text: String,
    /// The text of the documents themselves.
    pub documents: String,
}

/// A `testsuite` or `testsuites` element that is open.
struct Suite {
    /// Empty for `testsuites`.
    name: String,
    /// Whether its attributes or its own children say that something in it failed.
    reports_failure: bool,
    /// How many criteria there were before it.
    first_criterion: usize,
}

#[derive(Default)]
struct DocumentReader {
    criteria: Vec<Criterion>,
    suites: Vec<Suite>,
    /// The `testcase` that is open.
    case: Option<Criterion>,
    /// Whether that test is marked as still to do. Node reports such a test as both skipped and failed.
    is_case_todo: bool,
}

pub fn read(text: &str, start: Start) -> FoundJunit {
    let mut found = FoundJunit { report: None, other_text: String::new(), documents: String::new() };
    let mut documents = DocumentReader::default();
    let mut rest = text;
    while let Some(offset) = find_document(rest, start) {
        found.other_text += &rest[..offset];
        let report = found.report.get_or_insert(TestReport { has_plan: true, ..TestReport::default() });
        match documents.read_document(&rest[offset..]) {
            Ok(length) => {
                found.documents += rest.get(offset..offset + length).unwrap_or_default();
                rest = rest.get(offset + length..).unwrap_or_default();
            }
            Err(problem) => {
                report.fault = Some(format!("the checks' JUnit XML {problem}"));
                rest = "";
            }
        }
    }
    found.other_text += rest;
    if let Some(report) = &mut found.report {
        report.criteria = documents.criteria;
    }
    found
}

/// The offset of the first root element.
fn find_document(text: &str, start: Start) -> Option<usize> {
    text.match_indices("<testsuite").map(|(offset, _)| offset).find(|offset| {
        let before = &text[..*offset];
        start == Start::Anywhere || before.is_empty() || before.ends_with('\n') || before.ends_with("?>")
    })
}

impl DocumentReader {
    /// Reads the document with which `text` begins, and returns its length. The error completes "the XML ...".
    fn read_document(&mut self, text: &str) -> Result<usize, String> {
        let mut xml = Reader::from_str(text);
        loop {
            match xml.read_event().map_err(|cause| format!("is malformed: {cause}"))? {
                Event::Start(element) if self.case.is_some() => {
                    let span = xml.read_to_end(element.name()).map_err(|cause| format!("is malformed: {cause}"))?;
                    let content = text.get(span.start as usize..span.end as usize).unwrap_or_default();
                    self.add_to_case(&element, content);
                }
                Event::Empty(element) if self.case.is_some() => self.add_to_case(&element, ""),
                Event::Start(element) => self.open(&element),
                Event::Empty(element) => {
                    self.open(&element);
                    self.close(element.name().as_ref());
                }
                Event::End(element) => self.close(element.name().as_ref()),
                Event::Eof => return Err("breaks off".into()),
                _ => {}
            }
            if self.criteria.len() > MAX_RESULTS || self.suites.len() > MAX_DEPTH {
                return Err(format!("has more than {MAX_RESULTS} results or {MAX_DEPTH} levels"));
            }
            if self.suites.is_empty() {
                return Ok(xml.buffer_position() as usize);
            }
        }
    }

    fn open(&mut self, element: &BytesStart) {
        match element.name().as_ref() {
            tag @ ("testsuites" | "testsuite") => {
                let is_counted = |key| attribute(element, key).parse::<u64>().is_ok_and(|count| count > 0);
                self.suites.push(Suite {
                    name: if tag == "testsuite" { attribute(element, "name") } else { String::new() },
                    reports_failure: is_counted("failures") || is_counted("errors"),
                    first_criterion: self.criteria.len(),
                });
            }
            "testcase" => {
                let name = self.full_name(&[attribute(element, "classname"), attribute(element, "name")]);
                self.case = Some(Criterion { name, passed: true, skipped: false, evidence: String::new() });
            }
            "failure" | "error" => {
                if let Some(suite) = self.suites.last_mut() {
                    suite.reports_failure = true;
                }
            }
            _ => {}
        }
    }

    /// Takes in a child of the open `testcase`. `content` is the XML inside it.
    fn add_to_case(&mut self, element: &BytesStart, content: &str) {
        let Some(case) = &mut self.case else { return };
        match element.name().as_ref() {
            "skipped" => {
                case.skipped = true;
                self.is_case_todo |= attribute(element, "type") == "todo";
            }
            "failure" | "error" => case.passed = false,
            _ => return,
        }
        let message = attribute(element, "message");
        let details = text_of(content);
        if !details.contains(&message) {
            append_evidence(&mut case.evidence, &message);
        }
        if !details.is_empty() {
            append_evidence(&mut case.evidence, &details);
        }
    }

    fn close(&mut self, tag: &str) {
        match tag {
            "testcase" => {
                let Some(mut case) = self.case.take() else { return };
                case.skipped &= case.passed;
                if std::mem::take(&mut self.is_case_todo) {
                    case.mark_as_todo();
                }
                self.criteria.push(case);
            }
            "testsuites" | "testsuite" => {
                let name = self.full_name(&[]);
                let Some(suite) = self.suites.pop() else { return };
                // A suite can fail with no test that failed, as when its set-up does.
                if suite.reports_failure && self.criteria[suite.first_criterion..].iter().all(|case| case.passed) {
                    let evidence = "the suite reports a failure outside its tests".into();
                    self.criteria.push(Criterion { name, passed: false, skipped: false, evidence });
                }
            }
            _ => {}
        }
    }

    /// Joins the names of the open suites and `own_parts`. Tools repeat the outer names in the inner ones, so a part is
    /// left out if the next one holds it.
    fn full_name(&self, own_parts: &[String]) -> String {
        let mut outer: Vec<&str> = self.suites.iter().map(|suite| suite.name.trim()).collect();
        outer.extend(own_parts.iter().map(|part| part.trim()));
        let innermost = outer.pop().unwrap_or_default();
        outer.retain(|part| !PLACEHOLDER_NAMES.contains(part));
        let mut parts: Vec<&str> = Vec::new();
        for part in outer.into_iter().chain([innermost]).filter(|part| !part.is_empty()) {
            parts.retain(|earlier| !part.contains(earlier));
            parts.push(part);
        }
        if parts.is_empty() { "the tests".into() } else { names::truncate(&parts.join(" > ")) }
    }
}

/// An attribute's value. Empty if it is missing.
fn attribute(element: &BytesStart, name: &str) -> String {
    let found = element.try_get_attribute(name).ok().flatten();
    found.map(|attribute| text_of(&attribute.value)).unwrap_or_default()
}

/// The text that `xml`, which has no elements, stands for. What cannot be unescaped stays as it is.
fn text_of(xml: &str) -> String {
    let xml = xml.trim();
    match xml.strip_prefix("<![CDATA[").and_then(|rest| rest.strip_suffix("]]>")) {
        Some(text) => text.trim().into(),
        None => unescape(xml).map_or_else(|_| xml.into(), Into::into),
    }
}
