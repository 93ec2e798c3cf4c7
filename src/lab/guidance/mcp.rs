//! Reads the MCP servers that a variant names, in any of the forms in which people write them down.

use super::paths;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{FileSet, FileSource, ListingLimits, list_exactly};
use crate::guidance::{McpServer, McpTransport, SERVER_FOLDER_VARIABLE};
use crate::lab::Lab;
use crate::yaml;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The keys under which agents' own settings files list their servers.
const LIST_KEYS: [&str; 3] = ["mcpServers", "mcp_servers", "servers"];

const FORMS: &str = "write NAME=COMMAND or NAME=URL, or name a file such as .mcp.json";

/// One server as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenServer {
    name: Option<String>,
    /// A program if there are `args`. Otherwise a whole command line, or a list of its words.
    command: Option<Value>,
    args: Vec<Value>,
    #[serde(alias = "environment")]
    env: Map<String, Value>,
    url: Option<String>,
    #[serde(alias = "transport")]
    r#type: Option<String>,
    headers: Map<String, Value>,
}

/// Collects the servers as files among a batch's inputs.
struct Collector<'a> {
    lab: &'a Lab,
    files: FileSet,
}

/// Where a definition stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The folder that its relative paths begin at.
    folder: &'a Path,
    /// What a server is called if it does not say.
    name: Option<&'a str>,
}

/// `NAME.json` for each server in `given`, and `NAME/` with the files of one whose command names any.
pub fn gather(lab: &Lab, given: &Value) -> Result<FileSet> {
    let mut collector = Collector { lab, files: FileSet::default() };
    collector.add(given, Place { folder: lab.root(), name: None })?;
    Ok(collector.files)
}

impl Collector<'_> {
    fn add(&mut self, given: &Value, place: Place) -> Result<()> {
        let Value::Object(keys) = given else {
            return match given {
                Value::Array(entries) => entries.iter().try_for_each(|entry| self.add(entry, place)),
                Value::String(text) => self.add_text(text.trim(), place),
                _ => Err(Error::bad_input(format!("`{given}` is no MCP server")).hint(FORMS)),
            };
        };
        if let Some(list) = LIST_KEYS.iter().find_map(|key| keys.get(*key)) {
            return self.add(list, place);
        }
        if keys.contains_key("command") || keys.contains_key("url") {
            return self.add_server(given, place);
        }
        keys.iter().try_for_each(|(name, server)| self.add_server(server, Place { name: Some(name), ..place }))
    }

    /// Adds what a flag can hold: `NAME=COMMAND`, `NAME=URL`, a URL, JSON, or the name or path of a file.
    fn add_text(&mut self, text: &str, place: Place) -> Result<()> {
        if text.starts_with('{') {
            return self.add(&Value::Object(yaml::read_file("--mcp", text)?), place);
        }
        if let Some((name, server)) = text.split_once('=').filter(|(name, _)| !name.contains([' ', '/'])) {
            return self.add_server(&server.into(), Place { name: Some(name), ..place });
        }
        if let Some(host) = url::Url::parse(text).ok().as_ref().and_then(url::Url::host_str) {
            return self.add_server(&text.into(), Place { name: host.split('.').next(), ..place });
        }
        let path = paths::find(self.lab, "mcp", text, &[".yaml", ".yml", ".json", ""]).filter(|path| path.is_file());
        let path =
            path.ok_or_else(|| Error::bad_input(format!("there is no MCP server or file `{text}`")).hint(FORMS))?;
        let written = FileSource::Disk { path: path.clone(), executable: false }.read_text(text)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let count = self.files.iter().count();
        let mut keys: Map<String, Value> = yaml::read_file(text, &written)?;
        // A file names no further file, so none can be read for ever.
        if LIST_KEYS.iter().any(|key| keys.get(*key).is_some_and(|list| !list.is_object())) {
            return Err(Error::bad_input(format!("{text} must list its MCP servers by name")));
        }
        keys.shift_remove("$schema");
        self.add(&Value::Object(keys), Place { folder: path.parent().unwrap_or(&path), name: Some(&name) })?;
        if self.files.iter().count() == count {
            return Err(Error::bad_input(format!("{text} lists no MCP server")));
        }
        Ok(())
    }

    /// Adds one server, which is a mapping, a command line or a URL.
    fn add_server(&mut self, given: &Value, place: Place) -> Result<()> {
        let written = match given.as_str().map(str::trim) {
            Some(url) if url.starts_with("http://") || url.starts_with("https://") => {
                WrittenServer { url: Some(url.into()), ..WrittenServer::default() }
            }
            Some(_) => WrittenServer { command: Some(given.clone()), ..WrittenServer::default() },
            None => WrittenServer::deserialize(given).map_err(|cause| {
                Error::bad_input(cause.to_string()).about(format!("the MCP server `{}`", place.name.unwrap_or("?")))
            })?,
        };
        let name =
            written.name.as_deref().or(place.name).ok_or_else(|| Error::bad_input("an MCP server has no `name`"))?;
        McpServer::check_name(name)?;
        let mut server =
            written.to_server().map_err(|reason| Error::bad_input(format!("the MCP server `{name}` {reason}")))?;
        if let McpServer::Command { command, args, .. } = &mut server {
            let mut copied_folder = None;
            for word in [command].into_iter().chain(args) {
                self.copy_named_file(name, word, place.folder, &mut copied_folder)?;
            }
        }
        let file = format!("{name}.json");
        if self.files.get(&file).is_some() {
            return Err(Error::bad_input(format!("two MCP servers are called `{name}`")));
        }
        let json = serde_json::to_string_pretty(&server).doing("describe an MCP server")?;
        self.files.insert(file, FileSource::text(json + "\n"));
        Ok(())
    }

    /// If `word` is the relative path of a file, copies that file and points `word` at the copy. The first such file is
    /// the program, so its whole folder is copied, unless that holds the lab. `copied_folder` is then that folder.
    fn copy_named_file(
        &mut self,
        server: &str,
        word: &mut String,
        base: &Path,
        copied_folder: &mut Option<PathBuf>,
    ) -> Result<()> {
        let found = base.join(&*word).canonicalize().ok().filter(|path| path.is_file() && !word.starts_with('/'));
        let Some(path) = found else { return Ok(()) };
        let folder = path.parent().unwrap_or(&path);
        if copied_folder.is_none() && !self.lab.root().starts_with(folder) {
            let skipped = [folder.join(".git")];
            self.files.insert_all(server, &list_exactly(folder, ListingLimits::BATCH, &skipped)?);
            *copied_folder = Some(folder.into());
        }
        let in_copy = copied_folder.as_ref().and_then(|copied| path.strip_prefix(copied).ok());
        let name = in_copy.unwrap_or(Path::new(path.file_name().unwrap_or_default())).display().to_string();
        let source = FileSource::Disk { path: path.clone(), executable: false };
        // A script may have Windows line ends, and may have lost its mark.
        let script = source.read_text(&name).ok().filter(|text| text.starts_with("#!"));
        if script.is_some() || in_copy.is_none() {
            self.files.insert(format!("{server}/{name}"), script.map_or(source, FileSource::text));
        }
        *word = format!("${{{SERVER_FOLDER_VARIABLE}}}/{name}");
        Ok(())
    }
}

impl WrittenServer {
    /// The error completes "the MCP server ...".
    fn to_server(&self) -> Result<McpServer, &'static str> {
        let texts = |values: &Map<String, Value>| -> BTreeMap<String, String> {
            values.iter().map(|(name, value)| (name.clone(), yaml::text_of(value))).collect()
        };
        let kind = self.r#type.as_deref().map(str::to_lowercase);
        match (&self.command, &self.url, kind.as_deref()) {
            (Some(command), None, None | Some("stdio" | "local")) => {
                let mut words = match command {
                    Value::Array(words) => words.iter().map(yaml::text_of).collect(),
                    Value::String(line) if self.args.is_empty() => {
                        shlex::split(line).ok_or("has a quote that is not closed")?
                    }
                    program => vec![yaml::text_of(program)],
                };
                words.extend(self.args.iter().map(yaml::text_of));
                let (command, args) = words.split_first().ok_or("has an empty command")?;
                Ok(McpServer::Command { command: command.clone(), args: args.into(), env: texts(&self.env) })
            }
            (None, Some(url), kind) => {
                let transport = match kind {
                    Some("sse") => McpTransport::Sse,
                    None if url.trim_end_matches('/').ends_with("/sse") => McpTransport::Sse,
                    None | Some("http" | "streamable-http" | "remote") => McpTransport::Http,
                    _ => return Err("has a `url`, so its `type` must be `http` or `sse`"),
                };
                Ok(McpServer::Service { url: url.clone(), transport, headers: texts(&self.headers) })
            }
            (Some(_), None, _) => Err("has a `command`, so its `type` must be `stdio`"),
            _ => Err("must have either a `command` or a `url`"),
        }
    }
}
