//! Turns a worker's Compose project into Kubernetes objects: NetworkPolicies, a Secret, and one or two Pods.
//!
//! Every service is a container of the worker's Pod, but for the gateway, the proxy that is the worker's only way out.
//! That has a Pod of its own, because the containers of one Pod all have the same access to the network.

use super::objects::{self, ObjectBuilder, PodRole};
use super::volumes::{self, PodVolumes};
use super::{container, services};
use crate::diagnostic::Result;
use crate::model::Limits;
use crate::runtime::WorkerOrigin;
use crate::runtime::service::{self, RestartPolicy};
use crate::stack::{ComposeProject, ComposeService, DOCS, GATEWAY, Mount, WORKSPACE, literal};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The name of the keeper, a container that has the workspace's image and volumes but runs none of the agent's code.
/// Files go in and out through it, and the Pod lives as long as it does.
pub const KEEPER: &str = "labctl-keeper";

/// The annotation that lists a Pod's services with their limits, as JSON.
pub const SERVICES_ANNOTATION: &str = "labctl.services";

/// The annotation that names, separated by spaces, the services that the template wants restarted. Such a service does
/// not count as dead while it waits for a restart.
pub const RESTARTING_ANNOTATION: &str = "labctl.restarting";

/// A file in the gateway's container. The gateway waits until it is there, and then serves only the address in it.
pub const CLIENT_ADDRESS_FILE: &str = "/tmp/client";

/// Sleeps until SIGTERM. The sleep is in the background, because a shell runs no trap during a foreground command.
const KEEPER_SCRIPT: &str = "trap exit TERM; sleep 2147483647 & wait";

/// Copies each folder that it is given to the same path below `/labctl-seed`, and succeeds whatever it cannot copy.
const SEED_SCRIPT: &str = r#"for folder; do cp -RPp "$folder/." "/labctl-seed$folder" 2>/dev/null; done; true"#;

const LOOPBACK: &str = "127.0.0.1";

/// Makes the objects of one worker, as JSON.
pub struct Manifests<'a> {
    pub builder: ObjectBuilder<'a>,
    pub project: &'a ComposeProject,
    /// Gives the name or id of the image that a service is to run.
    pub image_of: &'a dyn Fn(ComposeService) -> Result<String>,
    /// The image of the init container that sets up a firewall, where a NetworkPolicy alone does not isolate the Pod.
    pub firewall_image: Option<&'a str>,
    /// The lab's folder that the worker is started from. `None` for objects that are only shown or tried.
    pub origin: Option<WorkerOrigin>,
}

impl Manifests<'_> {
    fn has_gateway(&self) -> bool {
        self.project.has_added_service(GATEWAY)
    }

    /// The NetworkPolicies that let the worker reach its gateway, if it has one, and nothing else.
    pub fn policies(&self) -> Vec<Value> {
        if !self.has_gateway() {
            return vec![self.builder.isolating_policy(PodRole::Worker, None)];
        }
        vec![self.builder.isolating_policy(PodRole::Worker, Some(PodRole::Gateway)), self.builder.gateway_policy()]
    }

    /// The Secret that holds the worker's passwords and the operator's key for the model.
    pub fn secret(&self) -> Value {
        self.builder.secret(self.project.secrets.variables().collect())
    }

    fn masked_secret(&self) -> Value {
        self.builder.secret(self.project.secrets.variables().map(|(name, _)| (name, "[secret]")).collect())
    }

    /// All the objects in the order of their creation, with the secrets masked. They are for reading, not for running.
    pub fn all_masked(&self, gateway_address: &str) -> Result<Vec<Value>> {
        let worker_pod = self.worker_pod(self.has_gateway().then_some(gateway_address))?;
        let mut objects = self.policies();
        objects.push(self.masked_secret());
        if let Some(gateway_pod) = self.gateway_pod()? {
            objects.push(gateway_pod);
        }
        objects.push(worker_pod);
        Ok(objects)
    }

    /// `None` if the worker has no gateway.
    pub fn gateway_pod(&self) -> Result<Option<Value>> {
        let Some(service) = self.project.services().find(|service| services::is_gateway(self.project, *service)) else {
            return Ok(None);
        };
        let mut volumes = PodVolumes::default();
        let mut container = self.service_container(service, &mut volumes)?;
        if let Some(variables) = container["env"].as_array_mut() {
            // The gateway listens at the address of `INSIDE_NAME`. A Pod has no Compose host name, so it gets its IP.
            variables.retain(|variable| variable["name"] != "INSIDE_NAME");
            variables.push(json!({"name": "INSIDE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}));
            variables.push(json!({"name": "CLIENT_FILE", "value": CLIENT_ADDRESS_FILE}));
        }
        let mut pod = self.builder.pod(PodRole::Gateway, None, Vec::new(), vec![container]);
        pod["metadata"]["annotations"] = annotations(&[service]);
        pod["spec"]["volumes"] = volumes.into_manifest();
        pod["spec"]["hostAliases"] = host_aliases(HostNames::new(), &[service]);
        Ok(Some(pod))
    }

    /// The Pod with the workspace and the other services. `gateway_address` is the IP address of the gateway's Pod.
    pub fn worker_pod(&self, gateway_address: Option<&str>) -> Result<Value> {
        let services = services::in_start_order(self.project)?;
        let mut volumes = PodVolumes::default();
        let mut init_containers = Vec::new();
        if let Some(image) = self.firewall_image {
            init_containers.push(objects::firewall_container(image, gateway_address));
        }
        init_containers.push(self.seed_container(&mut volumes)?);
        let mut containers = vec![self.keeper_container(&mut volumes)?];
        for &service in &services {
            let mut container = self.service_container(service, &mut volumes)?;
            if self.project.runs_once(service.name) {
                remove_probes(&mut container);
                init_containers.push(container);
            } else if self.needs_sidecar(service)? {
                container["restartPolicy"] = "Always".into();
                init_containers.push(container);
            } else {
                containers.push(container);
            }
        }

        let sandbox = self.project.workspace().text("runtime");
        let mut pod = self.builder.pod(PodRole::Worker, sandbox.as_deref(), init_containers, containers);
        // No name server listens there, so looking up a name that is not the worker's own fails at once.
        pod["spec"]["dnsPolicy"] = "None".into();
        pod["spec"]["dnsConfig"] = json!({"nameservers": [LOOPBACK]});
        // Only labctl's own services can have any, such as the one that lets the docs be served on port 443.
        let sysctls = services.iter().flat_map(|service| ComposeService::pairs(&service.keys["sysctls"]));
        let sysctls: Vec<Value> = sysctls.map(|(name, value)| json!({"name": name, "value": value})).collect();
        if !sysctls.is_empty() {
            pod["spec"]["securityContext"]["sysctls"] = sysctls.into();
        }
        pod["metadata"]["annotations"] = annotations(&services);
        for (name, value) in self.origin.iter().flat_map(WorkerOrigin::labels) {
            pod["metadata"]["annotations"][name] = value.into();
        }
        pod["spec"]["volumes"] = volumes.into_manifest();
        pod["spec"]["hostAliases"] = host_aliases(worker_host_names(&services, gateway_address), &services);
        Ok(pod)
    }

    /// Whether a service has to be a sidecar: an init container that keeps running, and is restarted when it exits.
    ///
    /// Only init containers start in order, and only they can be restarted one by one. The workspace needs that too,
    /// since a cluster may kill all of it when one process runs out of memory.
    fn needs_sidecar(&self, service: ComposeService) -> Result<bool> {
        Ok(service.name == WORKSPACE
            || services::has_dependants(self.project, service)
            || service::restart(service)? != RestartPolicy::No)
    }

    fn service_container(&self, service: ComposeService, volumes: &mut PodVolumes) -> Result<Value> {
        let secret_name = objects::secret_name(self.builder.worker);
        let mut container = container::from_service(service, &self.project.secrets, &secret_name)?;
        let mounts = volumes::service_mounts(self.project, service);
        container["volumeMounts"] = mounts.iter().map(|mount| volumes.mount(service.name, mount)).collect();
        Ok(objects::with_image(container, &(self.image_of)(service)?))
    }

    /// An init container that fills the workspace's volumes with what its image has at their paths. Docker does that
    /// for a new volume, and a cluster does not.
    fn seed_container(&self, volumes: &mut PodVolumes) -> Result<Value> {
        let mounts = volumes::writable_workspace_mounts(self.project);
        let mut command = vec!["sh", "-c", SEED_SCRIPT, "sh"];
        command.extend(mounts.iter().map(|mount| mount.target.as_str()));
        let mut container = self.workspace_helper("labctl-seed", &command, &mounts, volumes)?;
        // At their own paths, the volumes would hide the files that are to be copied.
        for mount in container["volumeMounts"].as_array_mut().into_iter().flatten() {
            mount["mountPath"] = format!("/labctl-seed{}", mount["mountPath"].as_str().unwrap_or_default()).into();
        }
        Ok(container)
    }

    /// The keeper can write to the workspace's volumes, and also to the folders that the agent may only read.
    fn keeper_container(&self, volumes: &mut PodVolumes) -> Result<Value> {
        let mut mounts = volumes::writable_workspace_mounts(self.project);
        mounts.push(volumes::supplies_mount());
        if self.project.has_added_service(DOCS) {
            mounts.push(volumes::docs_mount());
        }
        self.workspace_helper(KEEPER, &["sh", "-c", KEEPER_SCRIPT], &mounts, volumes)
    }

    /// A container of labctl's own that has the workspace's image, user and rights.
    fn workspace_helper(
        &self,
        name: &str,
        command: &[&str],
        mounts: &[Mount],
        volumes: &mut PodVolumes,
    ) -> Result<Value> {
        let workspace = self.project.workspace();
        let mut container = objects::helper_container(name, &(self.image_of)(workspace)?, command);
        container["securityContext"] = container::security_context(workspace);
        container["volumeMounts"] = mounts.iter().map(|mount| volumes.mount(WORKSPACE, mount)).collect();
        Ok(container)
    }
}

/// Removes a container's health checks, which the cluster refuses on an init container that runs to its end.
fn remove_probes(container: &mut Value) {
    if let Some(fields) = container.as_object_mut() {
        fields.retain(|name, _| !name.ends_with("Probe"));
    }
}

/// What a later command must know of a Pod's services in order to read their states from the Pod alone.
fn annotations(services: &[ComposeService]) -> Value {
    let mut enforced_limits = BTreeMap::new();
    let mut restarting = Vec::new();
    for service in services {
        enforced_limits.insert(service.name, Limits { pids: None, open_files: None, ..service.limits() });
        if service.name != WORKSPACE && service::restart(*service).is_ok_and(|restart| restart != RestartPolicy::No) {
            restarting.push(service.name);
        }
    }
    json!({SERVICES_ANNOTATION: json!(enforced_limits).to_string(), RESTARTING_ANNOTATION: restarting.join(" ")})
}

/// Host names, by the IP address that they stand for.
type HostNames = BTreeMap<String, Vec<String>>;

/// The names by which a worker's services reach each other and the gateway. All but the gateway share one address.
fn worker_host_names(services: &[ComposeService], gateway_address: Option<&str>) -> HostNames {
    let mut local_names: Vec<String> = services.iter().map(|service| service.name.to_owned()).collect();
    for options in services.iter().copied().flat_map(services::network_options) {
        if let Some(aliases) = options["aliases"].as_array() {
            local_names.extend(aliases.iter().map(literal));
        }
    }
    let mut names = HostNames::from([(LOOPBACK.to_owned(), local_names)]);
    if let Some(address) = gateway_address {
        names.entry(address.to_owned()).or_default().push(GATEWAY.to_owned());
    }
    names
}

/// A Pod's `hostAliases`, which go into its /etc/hosts: `names`, and the `extra_hosts` of its services.
fn host_aliases(mut names: HostNames, services: &[ComposeService]) -> Value {
    for (name, address) in services.iter().flat_map(ComposeService::extra_hosts) {
        // To Docker this word means the engine's machine. A cluster has no one machine for it to stand for.
        if address != "host-gateway" {
            names.entry(address).or_default().push(name);
        }
    }
    names.into_iter().map(|(address, names)| json!({"ip": address, "hostnames": names})).collect()
}
