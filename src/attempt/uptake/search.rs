//! Looks through a transcript for the first step in which the agent met each piece of its guidance.
//!
//! A file counts as read when a tool call names it, or when its longest line shows in what a tool or the agent printed.

use crate::agent::{Entry, EntryKind, Step};
use crate::guidance::site::{Arrival, Site};
use crate::guidance::{Guidance, SKILL_FILE, front_matter};
use crate::ledger::UptakeItem;
use crate::model::GuidanceKind;
use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// A shorter line could be in any text by chance.
const MIN_LINE_CHARS: usize = 16;
/// Tools cut long lines.
const MAX_LINE_CHARS: usize = 120;

/// The most things that are noted of each sort, since an agent can make up names without end.
const MAX_FOUND: usize = 2000;

/// Tools of the shipped agents whose names look like those of an MCP server called `search`, `web` and so on.
const BUILT_IN_TOOLS: [&str; 9] = [
    "search_file_content",
    "grep_search",
    "web_fetch",
    "web_search",
    "read_file",
    "write_file",
    "list_directory",
    "exec_command",
    "run_shell_command",
];

static SKILL_PATH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)skills/([\w-]+)/SKILL\.md").expect("the pattern is valid"));

pub struct TranscriptSearch<'a> {
    guidance: &'a Guidance,
    site: Option<&'a Site>,
    /// The hints and the skills' files by their paths, and by their longest lines.
    by_path: FileFinder,
    by_line: FileFinder,
    /// The first step for each file and MCP tool, by its kind and name.
    found: BTreeMap<(GuidanceKind, String), u32>,
    /// The same for each page, by its name and whether it is missing.
    pages: BTreeMap<(String, bool), u32>,
}

/// Finds files by a text for each.
struct FileFinder {
    /// `None` if there are too many texts to search for.
    texts: Option<AhoCorasick>,
    /// The kind and name of the file that each text stands for.
    files: Vec<(GuidanceKind, String)>,
}

impl<'a> TranscriptSearch<'a> {
    pub fn new(guidance: &'a Guidance, site: Option<&'a Site>) -> Self {
        let hints = guidance.hints.iter().flat_map(|hints| hints.iter()).map(|file| (GuidanceKind::Hints, file));
        let mut paths = Vec::new();
        let mut lines = BTreeMap::<String, Vec<_>>::new();
        for (kind, (name, source)) in hints.chain(guidance.skills.iter().map(|file| (GuidanceKind::Skills, file))) {
            let file = (kind, format!("{kind}/{name}"));
            // Case is ignored, so these also match the path after a variable such as `$LABCTL_HINTS`.
            paths.extend(["", "}", "\""].map(|end| (format!("{kind}{end}/{name}"), file.clone())));
            if let Some(line) = longest_line(&source.read_text(name).unwrap_or_default()) {
                lines.entry(line).or_default().push(file);
            }
        }
        // A hint that quotes a page would otherwise count as read by everyone who reads that page.
        for (name, source) in
            guidance.docs.iter().filter(|_| !lines.is_empty()).flat_map(|docs| docs.files.iter()).collect::<Vec<_>>()
        {
            let page = source.read_text(name).unwrap_or_default();
            lines.retain(|line, _| !page.contains(line));
        }
        let own_lines =
            lines.into_iter().filter(|(_, files)| files.len() == 1).map(|(line, mut files)| (line, files.remove(0)));
        let (by_path, by_line) = (FileFinder::new(paths), FileFinder::new(own_lines.collect()));
        Self { guidance, site, by_path, by_line, found: BTreeMap::new(), pages: BTreeMap::new() }
    }

    pub fn read(&mut self, step: &Step) {
        for entry in &step.entries {
            let mut met = Vec::new();
            match entry.kind {
                EntryKind::Tool => {
                    met.extend(self.by_path.files_in(&entry.text));
                    met.extend(
                        self.loaded_skills(entry)
                            .map(|name| (GuidanceKind::Skills, format!("skills/{name}/{SKILL_FILE}"))),
                    );
                    met.extend(self.mcp_tool(entry).map(|name| (GuidanceKind::Mcp, name)));
                    self.note_pages(&entry.text, step.number);
                }
                EntryKind::Result | EntryKind::Output => met.extend(self.by_line.files_in(&entry.text)),
                _ => {}
            }
            for key in met.into_iter().take(MAX_FOUND.saturating_sub(self.found.len())) {
                self.found.entry(key).or_insert(step.number);
            }
        }
    }

    /// The first step that asks for this page, or for this missing path.
    pub fn step_of_page(&self, name: &str, is_missing: bool) -> Option<u32> {
        self.pages.get(&(name.to_owned(), is_missing)).copied()
    }

    /// The hints, skills and MCP tools that were met.
    pub fn into_items(self) -> impl Iterator<Item = UptakeItem> {
        self.found.into_iter().map(|((kind, name), step)| UptakeItem { kind, name, missing: false, step: Some(step) })
    }

    fn note_pages(&mut self, text: &str, step: u32) {
        let Some(site) = self.site else { return };
        for (_, arrival) in site.arrivals_in(text).take(MAX_FOUND.saturating_sub(self.pages.len())) {
            let key = match arrival {
                Arrival::Page(name) => (name, false),
                Arrival::Missing(path) => (UptakeItem::name_of_missing(&path), true),
                _ => continue,
            };
            self.pages.entry(key).or_insert(step);
        }
    }

    /// The skills that a call loads: through the agent's own tool for that, or by reading the file.
    fn loaded_skills<'e>(&self, call: &'e Entry) -> impl Iterator<Item = &'e str> {
        let is_skill_tool =
            call.tool.as_ref().is_some_and(|tool| ["skill", "activate_skill"].contains(&tool.to_lowercase().as_str()));
        let by_tool = ["skill", "name"].iter().find_map(|key| argument(call, key)).filter(|_| is_skill_tool);
        let by_path = SKILL_PATH.captures_iter(&call.text).filter_map(|found| Some(found.get(1)?.as_str()));
        // The agent may have skills of its own. Those in a task's image cannot be told from them.
        let is_given =
            |name: &&str| self.guidance.skills_in_image.is_some() || !self.guidance.skills.folder(name).is_empty();
        Vec::from_iter(by_tool.into_iter().chain(by_path).filter(is_given)).into_iter()
    }

    /// `mcp/SERVER/TOOL`, if the call is to a tool of one of the variant's servers. Each agent joins the two names in
    /// its own way, and Codex gives them as arguments.
    fn mcp_tool(&self, call: &Entry) -> Option<String> {
        let called = match (call.tool.as_deref()?, argument(call, "server"), argument(call, "tool")) {
            ("mcp_tool_call", Some(server), Some(tool)) => format!("{server}_{tool}"),
            (tool, ..) if BUILT_IN_TOOLS.contains(&tool) => return None,
            (tool, ..) => tool.to_owned(),
        };
        let names = ["mcp__", "mcp_", ""].into_iter().filter_map(|start| called.strip_prefix(start));
        // In reverse, so that `docs-next` is tried before `docs`.
        names.flat_map(|name| self.guidance.mcp_servers.keys().rev().map(move |server| (name, server))).find_map(
            |(name, server)| {
                let rest = name.strip_prefix(server).or(name.strip_prefix(&server.replace('-', "_")))?;
                let tool = ["__", "_", "-"].iter().find_map(|joint| rest.strip_prefix(joint))?;
                Some(format!("mcp/{server}/{tool}"))
            },
        )
    }
}

impl FileFinder {
    fn new(entries: Vec<(String, (GuidanceKind, String))>) -> Self {
        let (texts, files): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let texts =
            AhoCorasick::builder().ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest).build(texts);
        Self { texts: texts.ok(), files }
    }

    fn files_in(&self, text: &str) -> Vec<(GuidanceKind, String)> {
        self.texts
            .iter()
            .flat_map(|texts| texts.find_iter(text))
            .map(|found| self.files[found.pattern()].clone())
            .collect()
    }
}

fn argument<'e>(call: &'e Entry, key: &str) -> Option<&'e str> {
    call.arguments.as_ref()?.get(key).and_then(Value::as_str)
}

/// The start of the longest line after a file's front matter, which an agent is shown without reading the file.
fn longest_line(text: &str) -> Option<String> {
    let line = front_matter::split(text).1.lines().map(str::trim).max_by_key(|line| line.len())?;
    (line.chars().count() >= MIN_LINE_CHARS).then(|| line.chars().take(MAX_LINE_CHARS).collect())
}
