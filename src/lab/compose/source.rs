//! Reads a set of Compose files with Compose's own parser, which merges them and fills in their variables.

use super::{Variables, without_compose};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::FileSource;
use crate::process::{Command, Finished};
use crate::yaml;
use regex::Regex;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

/// The files that plain `docker compose up` looks for. It takes the first of each list that exists.
const MAIN_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_FILES: [&str; 4] =
    ["compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"];

/// The only variables of labctl's own that Compose is given. It needs them to be found, and to resolve `~`.
const INHERITED_VARIABLES: [&str; 3] = ["PATH", "HOME", "DOCKER_CONFIG"];

/// Matches `$$`, so that it is passed over, or the start of a variable with its name.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$(\{?)([A-Za-z_][A-Za-z0-9_]*)").expect("the pattern is valid"));

/// The Compose files of one project.
pub struct ComposeSource {
    /// The folder to which their paths are relative.
    pub folder: PathBuf,
    /// In the order in which they are merged.
    pub files: Vec<PathBuf>,
    /// The text of all of them.
    pub text: String,
}

/// One mention of a variable.
pub struct VariableUse<'a> {
    pub name: &'a str,
    /// What follows the name in its braces, without a leading colon: `-default`, `?message`, `+other` or nothing.
    pub modifier: &'a str,
}

impl ComposeSource {
    /// Takes exactly these files. Fails if one cannot be read, or still has the marks of being pasted.
    pub fn of_files(folder: &Path, files: Vec<PathBuf>) -> Result<Self> {
        let mut all_text = String::new();
        for path in &files {
            let name = path.strip_prefix(folder).unwrap_or(path).display().to_string();
            let text = FileSource::Disk { path: path.clone(), executable: false }.read_text(&name)?;
            if let Some(mistake) = yaml::find_paste_mistake(&text) {
                return Err(mistake.in_file(&name, &text));
            }
            all_text += &format!("{text}\n");
        }
        Ok(Self { folder: folder.into(), files, text: all_text })
    }

    /// Takes the file at `path`. If plain `docker compose up` would use that file, it takes those that it would merge.
    pub fn find(path: &Path) -> Result<Self> {
        let unreadable = |cause| Error::bad_input(format!("could not read {}: {cause}", path.display()));
        let absolute = std::path::absolute(path).map_err(unreadable)?;
        let folder = absolute.parent().unwrap_or(&absolute).canonicalize().map_err(unreadable)?;
        let file = folder.join(absolute.file_name().unwrap_or_default());
        let alone = Self::of_files(&folder, vec![file.clone()])?;

        let first_existing =
            |names: [&str; 4]| names.into_iter().map(|name| folder.join(name)).find(|path| path.is_file());
        let usual_files: Vec<PathBuf> = match alone.dot_env()?.get("COMPOSE_FILE") {
            Some(list) => list.split(':').map(|name| folder.join(name)).collect(),
            None => first_existing(MAIN_FILES).into_iter().chain(first_existing(OVERRIDE_FILES)).collect(),
        };
        if usual_files.first() == Some(&file) { Self::of_files(&folder, usual_files) } else { Ok(alone) }
    }

    /// An override file beside the others that is not among them.
    pub fn unmerged_override(&self) -> Option<&'static str> {
        let is_unmerged = |path: PathBuf| path.is_file() && !self.files.contains(&path);
        OVERRIDE_FILES.into_iter().find(|name| is_unmerged(self.folder.join(name)))
    }

    /// The whole project, given `variables` and those in the folder's `.env`. Also returns Compose's warnings.
    pub fn resolve(&self, variables: &Variables) -> Result<(Value, Vec<String>)> {
        if !Self::has_compose() {
            return Ok((without_compose::resolve(&self.folder, &self.files, &self.text, variables)?, Vec::new()));
        }
        let finished = self.run_compose(variables, &["config", "--format", "json"])?;
        let warnings = warnings_in(&finished.stderr);
        let json = finished.required_to("read the Compose file").map_err(Error::into_bad_input)?;
        Ok((serde_json::from_str(&json).doing("read what Compose printed")?, warnings))
    }

    /// The names of all the services, also of those that only a profile starts. Empty if Compose cannot tell.
    pub fn all_service_names(&self, variables: &Variables) -> Vec<String> {
        if !Self::has_compose() {
            let document = yaml::parse(&self.text).unwrap_or_default();
            return document["services"].as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect();
        }
        let listing = self.run_compose(variables, &["--profile", "*", "config", "--services"]);
        listing.map(|finished| finished.stdout.lines().map(str::to_owned).collect()).unwrap_or_default()
    }

    /// The variables in the folder's `.env`, as Compose reads them.
    pub fn dot_env(&self) -> Result<Variables> {
        let path = self.folder.join(".env");
        if !path.is_file() || !Self::has_compose() {
            return Ok(Variables::new());
        }
        let probe = json!({"services": {"probe": {"image": "none", "env_file": [path]}}});
        let arguments = ["--project-name", "probe", "--file", "-", "config", "--format", "json"];
        let finished = compose(&self.folder).args(arguments).input_text(&probe.to_string())?.capture()?;
        let printed = finished.required_to("read the file .env").map_err(Error::into_bad_input)?;
        let project: Value = serde_json::from_str(&printed).doing("read what Compose printed")?;
        let pairs = crate::stack::ComposeService::pairs(&project["services"]["probe"]["environment"]);
        Ok(pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }

    /// Each mention of a variable outside comments, also inside another's default.
    pub fn variable_uses(&self) -> Vec<VariableUse<'_>> {
        let mut uses = Vec::new();
        for line in self.text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            for found in VARIABLE.captures_iter(line) {
                let Some(name) = found.get(2) else { continue };
                let rest = if found[1].is_empty() { "" } else { line[name.end()..].split('}').next().unwrap_or("") };
                uses.push(VariableUse { name: name.as_str(), modifier: rest.strip_prefix(':').unwrap_or(rest) });
            }
        }
        uses.retain(|found| !INHERITED_VARIABLES.contains(&found.name) && found.name != "PWD");
        uses
    }

    pub fn has_compose() -> bool {
        static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
        let ask = || Command::new("docker").args(["compose", "version"]).capture().is_ok_and(|found| found.succeeded());
        *IS_INSTALLED.get_or_init(ask)
    }

    fn run_compose(&self, variables: &Variables, arguments: &[&str]) -> Result<Finished> {
        let mut command = compose(&self.folder);
        // A task may choose the variables. In Compose's own environment they could change what it runs or reads.
        let variables_file = tempfile::NamedTempFile::new().doing("create a temporary file")?;
        std::fs::write(&variables_file, env_file_text(variables)).doing("write a temporary file")?;
        for file in [&self.folder.join(".env"), variables_file.path()].into_iter().filter(|file| file.is_file()) {
            command = command.arg("--env-file").arg(file);
        }
        for file in &self.files {
            command = command.arg("--file").arg(file);
        }
        command.args(arguments).capture()
    }
}

/// `docker compose` as if it were run in `folder`, by a shell with no variables of its own.
fn compose(folder: &Path) -> Command {
    let mut command = Command::new("docker").clean_env().env("PWD", folder);
    for name in INHERITED_VARIABLES {
        if let Some(value) = std::env::var_os(name) {
            command = command.env(name, value);
        }
    }
    command.args(["compose", "--ansi", "never", "--project-directory"]).arg(folder)
}

/// The variables in the form of a `.env`. One whose name no Compose file could use is left out.
fn env_file_text(variables: &Variables) -> String {
    let mut text = String::new();
    for (name, value) in variables {
        if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('$', "$$");
            text += &format!("{name}=\"{escaped}\"\n");
        }
    }
    text
}

/// The messages of the lines such as `time="..." level=warning msg="..."`, each once.
fn warnings_in(stderr: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    for (_, quoted) in stderr.lines().filter_map(|line| line.split_once("level=warning msg=")) {
        let message: String = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.into());
        // Nearly every older file has a `version`, which changes nothing.
        if !message.contains("is obsolete") && !warnings.contains(&message) {
            warnings.push(message);
        }
    }
    warnings
}
