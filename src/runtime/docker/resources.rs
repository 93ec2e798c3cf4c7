//! Finds and removes a lab's containers, networks and volumes on one engine, going by the labels that labctl gave them.

use super::api::percent_encode;
use super::engine::Engine;
use super::http::Request;
use super::inspect::SERVICE_LABEL;
use crate::diagnostic::{Error, Result};
use crate::model::{LabId, WorkerId};
use crate::runtime::{FoundWorker, LAB_LABEL, WORKER_LABEL};
use hyper::Method;
use ipnet::Ipv4Net;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// What Compose creates for a worker. The API's path for each kind is its name with an `s`.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ResourceKind {
    Container,
    Network,
    Volume,
}

/// Every kind, in an order in which they can be removed.
const ALL_KINDS: [ResourceKind; 3] = [ResourceKind::Container, ResourceKind::Network, ResourceKind::Volume];

/// What the API calls an item that `find` has returned. A volume has only a name.
pub fn id_of(resource: &Value) -> &str {
    resource["Id"].as_str().or(resource["Name"].as_str()).unwrap_or_default()
}

/// Lists the lab's resources of one kind, or only those of `worker` if that is given.
pub fn find(engine: &Engine, kind: ResourceKind, lab: &LabId, worker: Option<&WorkerId>) -> Result<Vec<Value>> {
    // The engine filters by one label only, since Podman takes two to mean either. The lab's is checked afterwards.
    let label = match worker {
        Some(worker) => format!("{WORKER_LABEL}={worker}"),
        None => format!("{LAB_LABEL}={lab}"),
    };
    let mut found = find_labelled(engine, kind, &label)?;
    found.retain(|resource| resource["Labels"][LAB_LABEL] == lab.as_ref());
    Ok(found)
}

/// Lists the resources of one kind that have a `label`, which is a name or `NAME=VALUE`.
fn find_labelled(engine: &Engine, kind: ResourceKind, label: &str) -> Result<Vec<Value>> {
    let filters = percent_encode(&json!({"label": [label]}).to_string());
    let path = match kind {
        ResourceKind::Container => format!("/containers/json?all=1&filters={filters}"),
        ResourceKind::Network | ResourceKind::Volume => format!("/{kind}s?filters={filters}"),
    };
    engine.list(&path, format!("list {kind}s"))
}

/// The ids of a worker's containers, by service. They are found by label, since a template may give them any name.
pub fn container_ids(engine: &Engine, lab: &LabId, worker: &WorkerId) -> Result<BTreeMap<String, String>> {
    let mut ids = BTreeMap::new();
    for container in find(engine, ResourceKind::Container, lab, Some(worker))? {
        if let Some(service) = container["Labels"][SERVICE_LABEL].as_str().filter(|service| !service.is_empty()) {
            ids.insert(service.into(), id_of(&container).into());
        }
    }
    Ok(ids)
}

/// The IPv4 ranges of all the engine's networks, whoever made them.
pub fn subnets(engine: &Engine) -> Result<Vec<Ipv4Net>> {
    let networks = engine.list("/networks", "list networks")?;
    let ranges = networks.iter().filter_map(|network| network["IPAM"]["Config"].as_array()).flatten();
    Ok(ranges.filter_map(|range| range["Subnet"].as_str()?.parse().ok()).collect())
}

/// The workers of every lab of which anything exists on the engine.
pub fn all_workers(engine: &Engine) -> Result<Vec<FoundWorker>> {
    let mut objects = Vec::new();
    for kind in ALL_KINDS {
        let resources = find_labelled(engine, kind, LAB_LABEL)?;
        objects.extend(
            resources.iter().filter_map(|resource| FoundWorker::from_labels(&resource["Labels"], &resource["Labels"])),
        );
    }
    Ok(FoundWorker::merge(objects))
}

/// The lab's workers of which anything exists on the engine.
pub fn workers(engine: &Engine, lab: &LabId) -> Result<BTreeSet<WorkerId>> {
    Ok(all_workers(engine)?.into_iter().filter(|worker| worker.lab == *lab).map(|worker| worker.id).collect())
}

/// Asks the engine to remove whatever is left of a worker. Returns `None` if nothing was left.
///
/// Otherwise the caller must call again, to see whether the removals worked. The error that is returned is the one to
/// report if the caller gives up: the engine's last refusal, or else one that names the first leftover.
pub fn remove_leftovers(engine: &Engine, lab: &LabId, worker: &WorkerId) -> Result<Option<Error>> {
    let mut failure = None;
    for kind in ALL_KINDS {
        // A container is removed even if it runs, and takes its anonymous volumes with it.
        let query = if kind == ResourceKind::Container { "?force=1&v=1" } else { "" };
        for id in find(engine, kind, lab, Some(worker))?.iter().map(id_of) {
            let path = format!("/{kind}s/{}{query}", percent_encode(id));
            let action = format!("remove the {kind} {id}");
            if let Err(error) = engine.perform(&Request::new(Method::DELETE, &path), &action) {
                failure = Some(error);
            } else if failure.is_none() {
                failure = Some(Error::broken(format!("could not {action}")));
            }
        }
    }
    Ok(failure)
}
