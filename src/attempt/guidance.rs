//! Gives a new worker its variant's guidance: hints, documentation, instructions, skills and MCP servers.

use super::Condition;
use super::uptake::access_times;
use super::worker::Worker;
use crate::agent::{Agent, GuidancePlaces};
use crate::diagnostic::{Error, Result};
use crate::files::{FileSet, FileSource};
use crate::guidance::site::{Site, SiteCertificate};
use crate::guidance::{Docs, Guidance, INSTRUCTIONS_FILE, MCP_FOLDER, McpServer, SKILLS_FOLDER};
use crate::runtime::{Destination, Exec};
use crate::stack::{CERTIFICATES_FILE, EARLIER_CERTIFICATES_VARIABLE};
use std::collections::BTreeMap;

/// The folder in the supplies, which are labctl's read-only files in the workspace, and the names of two files in it.
const FOLDER: &str = "guidance";
const PLACING_SCRIPT: &str = "place.sh";
const MCP_SETTINGS: &str = "mcp-settings.json";

/// Prints the certificates that the workspace trusted before: those that its template names, and its system's.
const PRINT_TRUSTED: &str = r#"eval "files=\$$0"
for file in $files /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
  cat "$file" 2>/dev/null && echo
done; exit 0"#;

/// Puts the guidance into the worker together with `supplies`, and sets the agent up for it.
pub fn give(condition: &Condition, worker: &Worker, mut supplies: FileSet) -> Result<()> {
    let guidance = &condition.setup.guidance;
    if let Some(hints) = &guidance.hints {
        supplies.insert_all("hints", hints);
        supplies.insert_all("", &access_times::probe_files());
    }
    if let Some(docs) = &guidance.docs {
        supplies.insert_all("", &serve_docs(worker, docs)?);
    }
    if !is_set_up(condition) {
        return worker.put(Destination::SUPPLIES, &supplies);
    }

    let folder = format!("{}/{FOLDER}", worker.info.supplies);
    let servers = guidance.mcp_servers_in(&format!("{folder}/{MCP_FOLDER}"), &worker.variables)?;
    supplies.insert_all(FOLDER, &agents_files(condition, worker, &servers, &folder)?);
    worker.put(Destination::SUPPLIES, &supplies)?;
    if condition.agent.definition().is_some() {
        check_placing(condition, worker, &servers)?;
    }
    Ok(())
}

/// Whether there are instructions, skills or MCP servers, and someone to use them.
fn is_set_up(condition: &Condition) -> bool {
    condition.setup.guidance.needs_agent_support() && matches!(condition.agent, Agent::Program(_) | Agent::Operator)
}

/// Gives the worker's server the site. Returns the supplies by which the workspace trusts a real site's address.
fn serve_docs(worker: &Worker, docs: &Docs) -> Result<FileSet> {
    let certificate = docs.url.real_host().map(SiteCertificate::for_host).transpose()?;
    worker.put(Destination::DOCS, &Site::of(docs).server_files(certificate.as_ref()))?;
    let mut supplies = FileSet::default();
    if let Some(SiteCertificate { authority, .. }) = certificate {
        let print = worker.command(&Exec::new(["sh", "-c", PRINT_TRUSTED, EARLIER_CERTIFICATES_VARIABLE]))?;
        let trusted = print.capture()?.required_to("read the certificates that the workspace trusts")?;
        supplies.insert(CERTIFICATES_FILE, FileSource::text(authority + &trusted));
    }
    Ok(supplies)
}

/// The contents of the guidance's `folder` in the supplies.
fn agents_files(
    condition: &Condition,
    worker: &Worker,
    servers: &BTreeMap<String, McpServer>,
    folder: &str,
) -> Result<FileSet> {
    let guidance = &condition.setup.guidance;
    let places = condition.agent.definition().map(|definition| definition.guidance.clone()).unwrap_or_default();
    let mut files = FileSet::default();
    if let Some(instructions) = &guidance.instructions {
        files.insert(INSTRUCTIONS_FILE, instructions.clone());
    }
    files.insert_all(SKILLS_FOLDER, &guidance.skills);
    files.insert_all(MCP_FOLDER, &guidance.mcp_files);
    if !servers.is_empty() {
        let settings = places.mcp.unwrap_or_default().write(servers, &Vec::from_iter(worker.variables.keys()))?;
        files.insert(MCP_SETTINGS, FileSource::text(settings));
    }
    files.insert(PLACING_SCRIPT, FileSource::text(places.placing_script(guidance, folder, &worker.info.work)));
    Ok(files)
}

/// Places the guidance once ahead of the agent, so that a failure is the worker's and not the agent's. It also looks
/// for each MCP server's program, since most agents would work on without a server that cannot start.
fn check_placing(condition: &Condition, worker: &Worker, servers: &BTreeMap<String, McpServer>) -> Result<()> {
    let run = |script: &str, argument: &str| {
        worker.command(&Exec::new(["sh", "-c", script, argument]).run_as_agent(&worker.info))?.capture()
    };
    let script = format!("{}/{FOLDER}/{PLACING_SCRIPT}", worker.info.supplies);
    run(r#". "$0""#, &script)?
        .required_to(format!("put the guidance where `{}` looks for it", condition.agent.name()))?;
    for (name, server) in servers {
        if let McpServer::Command { command, .. } = server
            && !run(r#"command -v "$0""#, command)?.succeeded()
        {
            worker.cancel.check()?;
            return Err(Error::broken(format!("the workspace has no program `{command}` for the MCP server `{name}`")));
        }
    }
    Ok(())
}

/// The agent's `script`, after a line that places its guidance. That is done in every round, as a home may be in memory.
pub fn placed_before(script: &str, condition: &Condition, worker: &Worker) -> String {
    if !is_set_up(condition) {
        // Variants must not differ in their homes because only some of them have guidance.
        if worker.context.conditions.iter().any(is_set_up) {
            return format!("{}; {script}", GuidancePlaces::home_script(&worker.info.work));
        }
        return script.into();
    }
    format!(". \"$LABCTL_SUPPLIES/{FOLDER}/{PLACING_SCRIPT}\" 2>/dev/null; {script}")
}

/// The variables that tell an agent where its guidance is among the `supplies`.
pub fn variables(guidance: &Guidance, supplies: &str) -> Vec<(String, String)> {
    let all = [
        ("LABCTL_HINTS", guidance.hints.is_some(), "hints".to_owned()),
        ("LABCTL_INSTRUCTIONS", guidance.instructions.is_some(), format!("{FOLDER}/{INSTRUCTIONS_FILE}")),
        ("LABCTL_SKILLS", !guidance.skills.is_empty(), format!("{FOLDER}/{SKILLS_FOLDER}")),
        ("LABCTL_MCP", !guidance.mcp_servers.is_empty(), format!("{FOLDER}/{MCP_SETTINGS}")),
    ];
    let given = all.into_iter().filter(|(_, is_given, _)| *is_given);
    given.map(|(name, _, path)| (name.into(), format!("{supplies}/{path}"))).collect()
}
