//! Adds to a Compose project the services through which its workspace reaches anything outside the worker.
//!
//! A worker's own networks have no route out. The `gateway` service is a proxy for the allowed hosts and for the model,
//! and the `docs` service serves documentation to the agent. Both run the image built from `templates/gateway`.

use super::placeholder::escape_dollars;
use super::project::INSIDE_NAME_VARIABLE;
use super::upstream_proxy::{UpstreamProxy, is_host_name};
use super::{AllowedHosts, ComposeProject, HostsByPhase, ModelProvider, SUPPLIES_FOLDER, WORKSPACE};
use crate::diagnostic::{Error, Result};
use crate::guidance::DocsUrl;
use crate::model::{Dollars, PriceList};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The name of the proxy service.
pub const GATEWAY: &str = "gateway";

/// The name of the service that serves documentation.
pub const DOCS: &str = "docs";

/// The folder that the `docs` service serves.
pub const DOCS_FOLDER: &str = "/docs";

/// The file in the supplies that has every certificate which the workspace trusts, once the docs have a real address.
pub const CERTIFICATES_FILE: &str = "certificates.pem";

/// The variables by which programs find that file, and the one that keeps the paths that the template gave them.
const CERTIFICATE_VARIABLES: [&str; 5] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"];
pub const EARLIER_CERTIFICATES_VARIABLE: &str = "LABCTL_EARLIER_CERTIFICATES";

/// The name of the one network with a route out. Only the gateway is on it.
pub const EGRESS_NETWORK: &str = "labctl-egress";

/// The key of a service that holds a command to run once on top of its image.
pub const INSTALL_KEY: &str = "x-labctl-install";

/// The name by which the gateway reaches the machine of its container engine.
pub const ENGINE_HOST: &str = "host.docker.internal";

/// Where the workspace reaches the model.
const MODEL_URL: &str = "http://gateway:8080";

/// The HTTP proxy through which the workspace reaches the allowed hosts.
const PROXY_URL: &str = "http://gateway:3128";

/// What the agent is given in place of the operator's key.
const DUMMY_KEY: &str = "the-gateway-holds-the-real-key";

/// What an agent or a variant adds to its stack.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackAdditions {
    /// A command to run once on top of the workspace's image.
    pub install: Option<String>,
    /// The model API to which the gateway passes the agent's requests.
    pub provider: Option<ModelProvider>,
    pub meter: MeterSettings,
    /// The address at which to add the `docs` service.
    pub docs_url: Option<DocsUrl>,
}

/// What the gateway needs to know to meter an attempt's requests to its model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MeterSettings {
    pub prices: PriceList,
    /// The gateway refuses every request once this is spent. Without prices it cannot tell.
    pub budget: Option<Dollars>,
    /// Whether the gateway writes down what the agent and the model say, for the transcript.
    pub records_steps: bool,
}

/// The hosts that a stack lets its workspace reach through the gateway.
pub struct GatewayHosts<'a> {
    /// Every host that is allowed at any time.
    pub allowed: AllowedHosts,
    /// When each of them is, if the stack says.
    pub phases: Option<&'a HostsByPhase>,
    /// Fixed addresses, by host name.
    pub addresses: &'a BTreeMap<String, String>,
}

/// Adds whatever `hosts` and `additions` call for, and sets the variables that point the workspace at it.
pub fn add(project: &mut ComposeProject, hosts: &GatewayHosts, additions: &StackAdditions) -> Result<()> {
    for entry in hosts.allowed.entries() {
        check_allowed_host(entry)?;
    }
    if let Some(install) = &additions.install {
        project.document["services"][WORKSPACE][INSTALL_KEY] = escape_dollars(install).into();
    }
    if let Some(url) = &additions.docs_url {
        add_docs(project, url)?;
    }
    if additions.provider.is_some() || !hosts.allowed.is_empty() {
        add_gateway(project, hosts, additions)?;
    }
    Ok(())
}

/// Checks that `entry` is `HOST` or `HOST:PORT`, where the host may be `*` or start with `*.`.
fn check_allowed_host(entry: &str) -> Result<()> {
    let (host, port) = entry.split_once(':').unwrap_or((entry, "443"));
    let name = host.strip_prefix("*.").unwrap_or(host);
    if (host == "*" || is_host_name(name)) && port.parse::<u16>().is_ok() {
        return Ok(());
    }
    Err(Error::bad_input(format!("`{entry}` is not a host to allow"))
        .hint("write it like example.com, *.example.com or example.com:8443"))
}

fn add_docs(project: &mut ComposeProject, url: &DocsUrl) -> Result<()> {
    let mut docs = new_service(project, DOCS, json!({}))?;
    docs["environment"]["DOCS"] = "yes".into();
    docs["volumes"] = json!([format!("labctl-docs:{DOCS_FOLDER}")]);
    if let Some(host) = url.real_host() {
        let ports: Vec<String> = url.real_ports().iter().map(|(scheme, port)| format!("{scheme}:{port}")).collect();
        docs["environment"]["DOCS_PORTS"] = ports.join(" ").into();
        // It is not root, and must listen on port 443.
        docs["sysctls"] = json!({"net.ipv4.ip_unprivileged_port_start": "0"});
        for network in docs["networks"].as_object_mut().into_iter().flat_map(|networks| networks.values_mut()) {
            network["aliases"] = json!([network["aliases"][0], host]);
        }
        trust_docs_certificate(project)?;
    }
    project.document["services"][DOCS] = docs;
    project.document["volumes"]["labctl-docs"] = json!({});
    set_workspace_variable(project, "LABCTL_DOCS", &escape_dollars(&url.to_string()))
}

fn trust_docs_certificate(project: &mut ComposeProject) -> Result<()> {
    let present = project.workspace().environment();
    let earlier: Vec<&str> =
        CERTIFICATE_VARIABLES.iter().filter_map(|name| present.get(*name)).map(String::as_str).collect();
    set_workspace_variable(project, EARLIER_CERTIFICATES_VARIABLE, &escape_dollars(&earlier.join(" ")))?;
    let file = format!("{SUPPLIES_FOLDER}/{CERTIFICATES_FILE}");
    CERTIFICATE_VARIABLES.iter().try_for_each(|name| set_workspace_variable(project, name, &file))
}

fn add_gateway(project: &mut ComposeProject, hosts: &GatewayHosts, additions: &StackAdditions) -> Result<()> {
    let mut environment = host_variables(hosts);
    let docs_host = additions.docs_url.as_ref().and_then(DocsUrl::real_host);
    if let Some(host) = docs_host {
        environment["DOCS_HOST"] = host.into();
    }
    if let Some(provider) = &additions.provider {
        route_model_requests(project, provider, &mut environment)?;
        environment["MODEL_SETTINGS"] = escape_dollars(&model_settings(provider, &additions.meter).to_string()).into();
    }
    if let Some(proxy) = UpstreamProxy::from_environment()? {
        environment["DIRECT"] = direct_hosts(&proxy, hosts).join(" ").into();
        environment["UPSTREAM_PROXY"] = project.secrets.set_upstream_proxy(proxy).into();
    }
    let mut gateway = new_service(project, GATEWAY, environment)?;
    if additions.provider.is_some() {
        // The largest request that a provider takes is held several times over while it is read.
        gateway["mem_limit"] = "384m".into();
    }
    gateway["networks"][EGRESS_NETWORK] = json!({});
    let fixed_addresses = hosts.addresses.iter().map(|(name, address)| escape_dollars(&format!("{name}:{address}")));
    gateway["extra_hosts"] = fixed_addresses.chain([format!("{ENGINE_HOST}:host-gateway")]).collect();
    project.document["services"][GATEWAY] = gateway;
    project.document["networks"][EGRESS_NETWORK] = json!({});
    set_proxy_variables(project, docs_host)
}

/// The variables from which `templates/gateway/start` makes the proxy's rules.
fn host_variables(hosts: &GatewayHosts) -> Value {
    // A lab's own `start` may know no phases, and must then allow no more than the agent may reach.
    let usual = hosts.phases.map_or(&hosts.allowed, |phases| &phases.agent);
    let mut variables = json!({"ALLOW": usual.allow.join(" "), "ALLOW_PRIVATE": usual.allow_private.join(" ")});
    if let Some(phases) = hosts.phases.filter(|phases| phases.differ()) {
        variables["PHASES"] = phases.all().map(|(phase, _)| phase.to_string()).join(" ").into();
        for (phase, allowed) in phases.all() {
            variables[format!("ALLOW_{phase}")] = allowed.allow.join(" ").into();
            variables[format!("ALLOW_PRIVATE_{phase}")] = allowed.allow_private.join(" ").into();
        }
    }
    variables
}

/// The options that `templates/gateway/model/settings.cjs` describes.
fn model_settings(provider: &ModelProvider, meter: &MeterSettings) -> Value {
    json!({
        "routes": provider.routes,
        "stall_seconds": provider.stall_timeout.0.as_secs_f64(),
        "asks_for_usage": provider.ask_for_usage,
        "prices": meter.prices,
        "budget": if meter.prices.is_empty() { None } else { meter.budget },
        "records_steps": meter.records_steps,
    })
}

/// The hosts that the gateway reaches without the operator's proxy, which could not find a private one.
fn direct_hosts<'a>(proxy: &'a UpstreamProxy, hosts: &'a GatewayHosts) -> Vec<&'a str> {
    let mut direct = vec![ENGINE_HOST];
    direct.extend(proxy.direct_hosts.iter().map(String::as_str));
    direct.extend(hosts.allowed.allow_private.iter().filter_map(|entry| entry.split(':').next()));
    direct.extend(hosts.addresses.keys().map(String::as_str).filter(|name| is_host_name(name)));
    direct
}

/// Gives the gateway the provider's URL and the real key, and gives the workspace the gateway's URL and a dummy key.
fn route_model_requests(
    project: &mut ComposeProject,
    provider: &ModelProvider,
    gateway_environment: &mut Value,
) -> Result<()> {
    provider.check()?;
    let (key_variable, key) = match provider.find_key() {
        Some(key) => (key.variable, Some(key.value)),
        // A local model may need no key.
        None => (provider.keys.keys().next().cloned().unwrap_or_default(), None),
    };
    gateway_environment["MODEL_URL"] = provider.url.trim_end_matches('/').into();
    gateway_environment["KEY_HEADER"] = provider.keys[&key_variable].clone();
    gateway_environment["KEY"] = project.secrets.set_provider_key(key).into();
    set_workspace_variable(project, &key_variable, DUMMY_KEY)?;
    set_workspace_variable(project, &provider.url_variable, MODEL_URL)
}

/// Sends the workspace's HTTP requests through the gateway, except those for the worker's own services.
fn set_proxy_variables(project: &mut ComposeProject, docs_host: Option<&str>) -> Result<()> {
    let mut local_hosts: Vec<String> = project.services().map(|service| service.name.to_owned()).collect();
    local_hosts.extend(["localhost", "127.0.0.1", "0.0.0.0"].map(String::from));
    for service in project.services().filter(|service| !project.has_added_service(service.name)) {
        local_hosts.extend(service.other_names());
    }
    local_hosts.extend(docs_host.map(String::from));
    let no_proxy = local_hosts.join(",");
    for (name, value) in [("http_proxy", PROXY_URL), ("https_proxy", PROXY_URL), ("no_proxy", &no_proxy)] {
        set_workspace_variable(project, &name.to_uppercase(), value)?;
        set_workspace_variable(project, name, value)?;
    }
    Ok(())
}

fn set_workspace_variable(project: &mut ComposeProject, name: &str, value: &str) -> Result<()> {
    match &mut project.document["services"][WORKSPACE]["environment"] {
        Value::Array(items) => {
            items.retain(|item| item.as_str().is_none_or(|item| item.split('=').next() != Some(name)));
            items.push(format!("{name}={value}").into());
        }
        mapping @ (Value::Null | Value::Object(_)) => mapping[name] = value.into(),
        _ => return Err(Error::bad_input("the workspace's `environment` must be a list or a mapping")),
    }
    Ok(())
}

/// Returns the mapping of a hardened service that runs the gateway's image on the workspace's first network.
fn new_service(project: &ComposeProject, name: &str, mut environment: Value) -> Result<Value> {
    let workspace = project.workspace();
    if project.services().any(|service| service.name == name) || workspace.has("network_mode") {
        return Err(Error::bad_input(format!("labctl cannot add its `{name}` service")).hint(format!(
            "the template must have no service called `{name}`, and no `network_mode` on the workspace"
        )));
    }
    let network = workspace.names("networks").into_iter().next().unwrap_or_else(|| "default".into());
    // The service looks up this alias to find its address on that network, and serves no other.
    let inside_name = format!("{name}-inside");
    environment[INSIDE_NAME_VARIABLE] = inside_name.as_str().into();
    Ok(json!({
        "build": "gateway",
        "user": "1000:1000",
        "init": true,
        "read_only": true,
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
        "cpus": 1,
        "mem_limit": "256m",
        "pids_limit": 64,
        "tmpfs": ["/tmp:size=64m,noexec,mode=1777"],
        "logging": {"driver": "json-file", "options": {"max-size": "10m", "max-file": "2"}},
        "healthcheck": {
            "test": ["CMD", "test", "-e", "/tmp/ready"],
            "interval": "1h",
            "start_period": "5m",
            "start_interval": "300ms",
        },
        "environment": environment,
        "networks": {network: {"aliases": [inside_name]}},
    }))
}
