//! Reads a transcript's steps as actions: each something that the agent did, with what came of it.

use crate::agent::{Entry, EntryKind, Step};
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// The programs that only show what is in files, and parts of the names of the tools that do the same.
const READING_PROGRAMS: [&str; 12] =
    ["cat", "sed", "head", "tail", "grep", "rg", "less", "nl", "find", "ls", "wc", "cd"];
const READING_TOOLS: [&str; 7] = ["read", "view", "grep", "glob", "search", "fetch", "skill"];
const EDITING_TOOLS: [&str; 6] = ["edit", "write", "replace", "patch", "create", "file_change"];

/// A file that a command or a patch writes.
static WRITTEN_FILE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)(?:\b(?:cat|echo|printf)\b[^\n|;&]*?[^\d>]>>?\s*|\btee\s+(?:-a\s+)?|\bsed -i\b[^\n|&]*\s|^\*\*\* Update File: )['"]?([\w./$-]+\.\w+)"#)
        .expect("the pattern is valid")
});

#[derive(Default)]
pub struct Action<'a> {
    /// The call as the transcript shows it. Empty for output that follows no call.
    pub call: &'a str,
    /// The tool's name in lower case.
    tool: String,
    /// The shell command, if the call is one.
    pub command: Option<String>,
    /// The file that the tool is given.
    file: Option<&'a str>,
    pub output: Vec<&'a str>,
    /// Whether the agent's program says that it failed.
    pub is_error: bool,
}

/// The step's tool calls, with their results.
pub fn tool_actions(step: &Step) -> Vec<Action<'_>> {
    let mut results: Vec<&Entry> = step.entries.iter().filter(|entry| entry.kind == EntryKind::Result).collect();
    let mut actions = Vec::new();
    for call in step.entries.iter().filter(|entry| entry.kind == EntryKind::Tool) {
        let argument = |names: &[&str]| names.iter().find_map(|name| call.arguments.as_ref()?.get(*name));
        let action = Action {
            call: &call.text,
            tool: call.tool.as_deref().unwrap_or_default().to_lowercase(),
            command: argument(&["command", "cmd"]).and_then(Value::as_str).map(without_shell),
            file: argument(&["file_path", "filePath", "path"])
                .or(argument(&["changes"]).map(|changes| &changes[0]["path"]))
                .and_then(Value::as_str),
            ..Action::default()
        };
        let result = results.iter().position(|result| result.call == call.call).map(|index| results.remove(index));
        actions.push(action.with_result(result));
    }
    actions.extend(results.into_iter().map(|result| Action::default().with_result(Some(result))));
    actions
}

/// The step's plain output. A line that begins with `$ ` or `+ `, as a shell shows what it runs, begins an action.
pub fn output_actions(step: &Step) -> Vec<Action<'_>> {
    let mut actions: Vec<Action> = Vec::new();
    for line in step.entries.iter().filter(|entry| entry.kind == EntryKind::Output).map(|entry| entry.text.as_str()) {
        let command = line.strip_prefix("$ ").or(line.strip_prefix("+ "));
        match (command, actions.last_mut()) {
            (Some(command), _) => {
                actions.push(Action { call: line, command: Some(command.into()), ..Action::default() })
            }
            (None, Some(last)) if last.command.is_some() => last.output.push(line),
            (None, _) => actions.push(Action { output: vec![line], ..Action::default() }),
        }
    }
    actions
}

impl<'a> Action<'a> {
    fn with_result(self, result: Option<&'a Entry>) -> Self {
        let Some(result) = result else { return self };
        Self { output: result.text.lines().collect(), is_error: result.is_error, ..self }
    }

    /// Whether its output is only the text of files or pages other than logs. An error in that did not happen to the agent.
    pub fn only_shows_files(&self) -> bool {
        let is_edit = self.command.is_none() && EDITING_TOOLS.iter().any(|name| self.tool.contains(name));
        !self.is_error && !self.call.contains(".log") && (is_edit || self.only_reads())
    }

    /// Whether it runs nothing but what reads files or pages.
    pub fn only_reads(&self) -> bool {
        let Some(command) = &self.command else { return READING_TOOLS.iter().any(|name| self.tool.contains(name)) };
        let words = shlex::split(&command.replace([';', '\n'], " ; ")).unwrap_or_default();
        let parts = words.split(|word| ["|", "||", "&&", ";"].contains(&word.as_str()));
        // Agents print a line between one file and the next.
        let programs: Vec<&str> = parts
            .filter_map(|part| Some(part.first()?.as_str()))
            .filter(|program| !["echo", "printf"].contains(program))
            .collect();
        !programs.is_empty() && programs.iter().all(|program| READING_PROGRAMS.contains(program))
    }

    /// The file that it changes, if it changes one.
    pub fn edited_file(&self) -> Option<&str> {
        let by_tool = self.file.filter(|_| EDITING_TOOLS.iter().any(|name| self.tool.contains(name)));
        by_tool.or_else(|| Some(WRITTEN_FILE.captures(self.command.as_deref()?)?.get(1)?.as_str()))
    }
}

/// The script in `bash -lc SCRIPT`, in which Codex wraps every command, or else the command itself.
fn without_shell(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([shell, flags, script]) if shell.ends_with("sh") && ["-c", "-lc"].contains(&flags.as_str()) => {
            script.clone()
        }
        _ => command.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_is_told_from_running() {
        let runs = |command: &str| Action { command: Some(command.into()), ..Action::default() };
        assert!(runs("cat a.js; echo ---; cat b.js").only_shows_files());
        assert!(!runs("node node_modules/jest/bin/jest.js").only_reads());
        assert!(!runs("echo Error: it failed").only_reads());
        assert!(Action { tool: "edit".into(), ..Action::default() }.only_shows_files());
        assert!(!Action { tool: "edit".into(), is_error: true, ..Action::default() }.only_shows_files());
    }
}
