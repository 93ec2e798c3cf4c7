//! Keeps the names by which a Compose project's services reach each other, and drops their fixed addresses.
//!
//! Containers cannot keep a fixed name or address, since every worker has one of each service. A network alias can.

use super::{Adapter, push_to, remove_key};
use crate::stack::{ComposeProject, ComposeService, literal};
use serde_json::{Value, json};

const ADDRESS_KEYS: [&str; 3] = ["ipv4_address", "ipv6_address", "link_local_ips"];

/// Adds `alias` on each network of a service. One that shares another's network has none of its own.
pub fn add_alias(keys: &mut Value, alias: &str) {
    if keys.get("network_mode").is_some() {
        return;
    }
    if !keys["networks"].is_object() {
        keys["networks"] = json!({"default": null});
    }
    for network in keys["networks"].as_object_mut().into_iter().flat_map(|networks| networks.values_mut()) {
        push_to(network, "aliases", alias.into());
    }
}

/// Turns a container's name into an alias. `original` is the project before any change.
pub fn keep_container_name(adapter: &mut Adapter, service: ComposeService, original: &ComposeProject) {
    let name = service.name;
    if let Some(container) = service.text("container_name") {
        remove_key(&mut adapter.document["services"][name], "container_name");
        if container != name {
            add_alias(&mut adapter.document["services"][name], &container);
        }
        adapter.report_copy(format!("replaced `services.{name}.container_name` by the network alias `{container}`"));
        for other in original.services() {
            for key in ["network_mode", "pid", "ipc"] {
                if other.text(key) == Some(format!("container:{container}")) {
                    adapter.document["services"][other.name][key] = format!("service:{name}").into();
                }
            }
        }
    }
    // Compose's own name for a container works as a host name too.
    let project = literal(&original.document["name"]);
    let own_name = format!("{project}-{name}-1");
    if original.document.to_string().contains(&own_name) {
        add_alias(&mut adapter.document["services"][name], &own_name);
    }
}

/// Drops a service's fixed addresses. A name that `extra_hosts` gave to one becomes an alias of the service.
pub fn drop_fixed_addresses(adapter: &mut Adapter, service: ComposeService, original: &ComposeProject) {
    for (network, settings) in service.keys["networks"].as_object().into_iter().flatten() {
        for key in ADDRESS_KEYS.into_iter().filter(|key| settings.get(key).is_some()) {
            remove_key(&mut adapter.document["services"][service.name]["networks"][network], key);
            let address = literal(&settings[key]);
            for other in original.services() {
                replace_extra_hosts(adapter, other, &address, service.name);
            }
            let users = services_mentioning(&adapter.document, &address);
            let advice = if users.is_empty() {
                String::new()
            } else {
                format!(", and {} still mentions it", users.join(" and "))
            };
            adapter.report(format!(
                "removed the fixed address {address} of `{}`: labctl gives each worker its own addresses, so use the \
                 service's name{advice}",
                service.name
            ));
        }
    }
}

/// Removes the entries of `user`'s `extra_hosts` that lead to `address`, and makes their names aliases of `owner`.
fn replace_extra_hosts(adapter: &mut Adapter, user: ComposeService, address: &str, owner: &str) {
    let present = ComposeService { name: user.name, keys: &adapter.document["services"][user.name] }.extra_hosts();
    let (replaced, kept): (Vec<_>, Vec<_>) = present.into_iter().partition(|(_, found)| found == address);
    if replaced.is_empty() {
        return;
    }
    for (host, _) in replaced {
        add_alias(&mut adapter.document["services"][owner], &host);
    }
    let kept = kept.into_iter().map(|(host, address)| format!("{host}:{address}"));
    adapter.document["services"][user.name]["extra_hosts"] = kept.collect();
}

fn services_mentioning(document: &Value, address: &str) -> Vec<String> {
    let mentions = |text: &str| {
        text.match_indices(address).any(|(start, _)| !text[start + address.len()..].starts_with(char::is_numeric))
    };
    let services = document["services"].as_object().into_iter().flatten();
    services.filter(|(_, keys)| mentions(&keys.to_string())).map(|(name, _)| format!("`{name}`")).collect()
}
