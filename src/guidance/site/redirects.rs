//! Reads a site's `_redirects`, in Netlify's format: each line has a path, a target, and perhaps a status.
//!
//! A path may have parts such as `:name` and may end in `*`. The target then has those as `:name` and `:splat`.

use super::routes::STATIC_FOLDERS;
use crate::diagnostic::{Error, SourceLocation};
use crate::files::FileSet;
use crate::guidance::DocsUrl;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use regex::Regex;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::LazyLock;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r":([A-Za-z_]\w*)").expect("the pattern is valid"));

/// What would mean something else in an address than it does in a path.
const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b' ');

#[derive(Serialize)]
pub struct Rule {
    /// The parts of the path between its slashes.
    from: Vec<String>,
    to: String,
    /// A redirect if it is in the 300s. With any other, the target's file is sent in place of the path's.
    pub status: u16,
    /// Whether it applies even to a path that has a file.
    pub is_forced: bool,
}

/// The rules, and a warning for each line that is left out.
pub fn read(files: &FileSet, url: &DocsUrl) -> (Vec<Rule>, Vec<Error>) {
    let mut names = [""].into_iter().chain(STATIC_FOLDERS).map(|folder| format!("{folder}_redirects"));
    let Some(name) = names.find(|name| files.get(name).is_some()) else { return Default::default() };
    let text = match files.text(&name) {
        Ok(text) => text.unwrap_or_default(),
        Err(error) => return (Vec::new(), vec![error]),
    };
    let (mut rules, mut problems) = (Vec::new(), Vec::new());
    for (index, line) in text.lines().enumerate() {
        let words: Vec<&str> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        match parse(&words, url) {
            Ok(rule) => rules.extend(rule),
            Err(reason) => {
                problems.push(Error::bad_input(format!("this rule is left out: {reason}")).at(SourceLocation::new(
                    &name,
                    &text,
                    index + 1,
                    None,
                )))
            }
        }
    }
    (rules, problems)
}

/// `None` for a blank line, and for a rule about another host or about plain HTTP.
fn parse(words: &[&str], url: &DocsUrl) -> Result<Option<Rule>, &'static str> {
    let is_address = |word: &str| word.starts_with('/') || word.contains("://");
    let (from, to, status) = match *words {
        [] => return Ok(None),
        [from, to] if is_address(to) => (from, to, "301"),
        [from, to, status] if is_address(to) && !status.contains('=') => (from, to, status),
        _ if words.iter().any(|word| word.contains('=') && !is_address(word)) => {
            return Err("labctl matches no query parameter, country, language, role or cookie");
        }
        _ => return Err("it must have a path, a target that begins with / or https://, and perhaps a status"),
    };
    let is_forced = status.ends_with('!');
    let status = status.trim_end_matches('!').parse().ok().filter(|status| (200..600).contains(status));
    let status: u16 = status.ok_or("its status must be a number such as 301 or 200")?;
    if !(300..400).contains(&status) && url.follow("/", to).is_none() {
        return Err("a worker cannot fetch a page from another site");
    }
    let Some(from) = url.follow("/", from).filter(|_| !from.starts_with("http://")) else { return Ok(None) };
    Ok(Some(Rule { from: parts(&from).map(str::to_owned).collect(), to: to.into(), status, is_forced }))
}

/// A slash at the end makes no difference.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !part.is_empty())
}

impl Rule {
    /// The target with its placeholders filled in, if the rule matches `path`.
    pub fn target_for(&self, path: &str) -> Option<String> {
        let given: Vec<&str> = parts(path).collect();
        let mut values = BTreeMap::new();
        let mut has_splat = false;
        for (index, part) in self.from.iter().enumerate() {
            if let Some(start) = part.strip_suffix('*') {
                let slash = if path.ends_with('/') && index < given.len() { "/" } else { "" };
                values.insert("splat", format!("{}{slash}", given[index..].join("/").strip_prefix(start)?));
                has_splat = true;
                break;
            }
            let found = given.get(index)?;
            match part.strip_prefix(':') {
                Some(name) => drop(values.insert(name, (*found).to_owned())),
                None if part == found => {}
                None => return None,
            }
        }
        let fill = |found: &regex::Captures| match values.get(&found[1]) {
            Some(value) => utf8_percent_encode(value, SPECIAL).to_string(),
            None => found[0].to_owned(),
        };
        (has_splat || given.len() == self.from.len()).then(|| PLACEHOLDER.replace_all(&self.to, fill).into_owned())
    }
}
