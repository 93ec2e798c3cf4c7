//! Turns one Compose service into a container of a Pod's manifest.

use super::init;
use crate::diagnostic::Result;
use crate::model::{Size, Span};
use crate::runtime::service::{self, HealthCheck};
use crate::runtime::user::UserIds;
use crate::stack::{ComposeService, GATEWAY, Secrets, WORKSPACE, literal};
use serde_json::{Value, json};

/// The whole container but for its image and its mounts. `secret_name` names the Secret that holds `secrets`.
pub fn from_service(service: ComposeService, secrets: &Secrets, secret_name: &str) -> Result<Value> {
    let mut container = json!({"name": service.name});
    for (compose_key, container_field) in [("entrypoint", "command"), ("command", "args")] {
        let words = command_words(service, compose_key)?;
        if !words.is_empty() {
            container[container_field] = words.into();
        }
    }
    if let Some(folder) = service.text("working_dir") {
        // No command could enter a container whose working folder the agent has removed. So the workspace's is the
        // root, and each command goes to the work folder itself.
        container["workingDir"] = if service.name == WORKSPACE { "/".into() } else { folder.into() };
    }
    container["env"] = environment(service, secrets, secret_name).into();
    container["resources"] = resources(service);
    container["securityContext"] = security_context(service);
    if let Some(mut health) = service::health(service)? {
        if service.name == WORKSPACE
            && let Some(work_folder) = service.text("working_dir")
        {
            health.test.splice(..0, in_folder_wrapper(&work_folder));
        }
        container["startupProbe"] = startup_probe(&health);
        container["readinessProbe"] = probe(&health, health.interval, health.retries.max(1).into());
    }
    Ok(container)
}

/// Doubles each dollar sign, because in a manifest the cluster reads `$(NAME)` as a variable and `$$` as one sign.
pub fn escape_dollars(text: &str) -> String {
    text.replace('$', "$$")
}

/// The words to put before a command, so that it runs in `folder`. The command may begin with `NAME=value` words.
pub fn in_folder_wrapper(folder: &str) -> [String; 4] {
    ["sh", "-c", r#"cd "$0" || exit 126; exec env "$@""#, folder].map(str::to_owned)
}

/// The profile that a `security_opt` entry such as `apparmor=NAME` names. `None` for `unconfined` and for other options.
pub fn apparmor_profile(option: &str) -> Option<&str> {
    option.strip_prefix("apparmor")?.strip_prefix(['=', ':']).filter(|name| *name != "unconfined")
}

/// The escaped words of the service's `entrypoint` or `command`, with any init script before the program.
fn command_words(service: ComposeService, compose_key: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    if compose_key == init::program_key(service) && init::is_added_to(service) {
        words.extend(init::wrapper(service));
    }
    words.extend(service::words(service, compose_key)?);
    Ok(words.iter().map(|word| escape_dollars(word)).collect())
}

/// A probe that gives the service as long to become healthy as Compose would: its start period and all its retries.
fn startup_probe(health: &HealthCheck) -> Value {
    let time_allowed = Span(health.start_period.0 + health.interval.0 * health.retries);
    let period = if health.start_period.0.is_zero() { health.interval } else { health.start_interval };
    let failure_threshold = (whole_seconds(time_allowed) / whole_seconds(period)).max(1);
    probe(health, period, failure_threshold)
}

/// A Kubernetes probe that runs the health check once in each `period`.
fn probe(health: &HealthCheck, period: Span, failure_threshold: u64) -> Value {
    let command: Vec<String> = health.test.iter().map(|word| escape_dollars(word)).collect();
    json!({
        "exec": {"command": command},
        "periodSeconds": whole_seconds(period),
        "timeoutSeconds": whole_seconds(health.timeout),
        "failureThreshold": failure_threshold,
    })
}

/// Rounds up to what a probe takes: whole seconds, and at least one.
fn whole_seconds(span: Span) -> u64 {
    (span.0.as_secs_f64().ceil() as u64).max(1)
}

/// The container's `env` list, in which every secret is a reference to the worker's Secret.
///
/// A variable whose whole value is a secret refers to it directly. A secret inside a longer value, such as a URL, gets
/// a variable of its own, and the value has `$(VARIABLE)` in its place.
fn environment(service: ComposeService, secrets: &Secrets, secret_name: &str) -> Vec<Value> {
    let from_secret =
        |name: &str, key: &str| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret_name, "key": key}}});
    let mut embedded_secrets = Vec::new();
    let mut variables = Vec::new();
    for (name, value) in service.environment() {
        // Each password becomes `${KEY}`, where KEY is its key in the Secret.
        let mut text = secrets.replace_with_variables(&escape_dollars(&value));
        // The gateway alone is given the operator's key and proxy, which the project writes as `${KEY:-}`.
        let is_whole_value =
            |key: &&str| text == format!("${{{key}}}") || (service.name == GATEWAY && value == format!("${{{key}:-}}"));
        if let Some(key) = secrets.variables().map(|(key, _)| key).find(is_whole_value) {
            variables.push(from_secret(&name, key));
            continue;
        }
        for (key, secret) in secrets.variables() {
            if secret.is_empty() || !value.contains(secret) {
                continue;
            }
            text = text.replace(&format!("${{{key}}}"), &format!("$({key})"));
            let definition = from_secret(key, key);
            if !embedded_secrets.contains(&definition) {
                embedded_secrets.push(definition);
            }
        }
        variables.push(json!({"name": name, "value": text}));
    }
    // The cluster fills in only those variables that come earlier in the list.
    [embedded_secrets, variables].concat()
}

/// The container's limits, and its requests, which are what the cluster sets aside for it.
///
/// Workers seldom reach their limits together. So unless the template has reservations, the requests are a tenth of
/// the CPU limit and a quarter of the memory limit.
fn resources(service: ComposeService) -> Value {
    let limits = service.limits();
    let reservations = &service.keys["deploy"]["resources"]["reservations"];
    let reserved_cpus = literal(&reservations["cpus"]).parse::<f64>().ok();
    let reserved_memory = service.keys.get("mem_reservation").unwrap_or(&reservations["memory"]);
    let reserved_bytes = literal(reserved_memory).parse::<Size>().ok().map(|size| size.0);

    let requested_cpus = reserved_cpus.or(limits.cpus.map(|cpus| cpus / 10.0));
    let requested_bytes = reserved_bytes.or(limits.memory.map(|bytes| bytes / 4));
    json!({"limits": quantities(limits.cpus, limits.memory), "requests": quantities(requested_cpus, requested_bytes)})
}

/// CPUs and memory in Kubernetes' notation, such as `{"cpu": "500m", "memory": "1024Ki"}`.
fn quantities(cpus: Option<f64>, memory_bytes: Option<u64>) -> Value {
    let mut quantities = json!({});
    if let Some(cpus) = cpus {
        quantities["cpu"] = format!("{}m", (cpus * 1000.0).round().max(1.0)).into();
    }
    if let Some(bytes) = memory_bytes {
        quantities["memory"] = format!("{}Ki", bytes / 1024).into();
    }
    quantities
}

/// The container's `securityContext`, from the service's `read_only`, `security_opt`, `cap_drop` and `user`.
pub fn security_context(service: ComposeService) -> Value {
    let options: Vec<String> = service.list("security_opt").into_iter().map(literal).collect();
    let mut dropped: Vec<String> =
        service.names("cap_drop").iter().map(|name| name.to_uppercase().replace("CAP_", "")).collect();
    // NET_RAW is always dropped, because raw packets would bypass a firewall.
    if !dropped.iter().any(|name| name == "ALL" || name == "NET_RAW") {
        dropped.push("NET_RAW".into());
    }
    let mut context = json!({
        "readOnlyRootFilesystem": service.is_enabled("read_only"),
        "allowPrivilegeEscalation": !options.iter().any(|option| service::is_no_new_privileges(option)),
        "capabilities": {"drop": dropped},
    });
    if let Some(UserIds { user, group }) = service.text("user").and_then(|user| UserIds::parse(&user)) {
        context["runAsUser"] = user.into();
        context["runAsGroup"] = group.into();
        context["runAsNonRoot"] = (user != 0).into();
    }
    if let Some(profile) = options.iter().find_map(|option| apparmor_profile(option)) {
        context["appArmorProfile"] = json!({"type": "Localhost", "localhostProfile": profile});
    }
    context
}
