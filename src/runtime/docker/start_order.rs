//! Has Compose start a worker's slow services before its others.
//!
//! When many workers start together, the engine takes seconds to start all their containers. A service with a health check
//! then needs time of its own, which passes while the other containers are started if it goes first.

use crate::stack::{ComposeProject, ComposeService};
use serde_json::{Value, json};

/// The keys by which a service can name another, which Compose then starts first.
const ORDERING_KEYS: [&str; 6] = ["depends_on", "links", "volumes_from", "network_mode", "pid", "ipc"];

/// Makes the quick services in `document` depend on the start of the slow ones. A project that has an order of its own is
/// left as it is.
pub fn put_slow_services_first(document: &mut Value, project: &ComposeProject) {
    if project.services().any(|service| ORDERING_KEYS.iter().any(|key| service.has(key))) {
        return;
    }
    let is_slow = |service: &ComposeService| service.has("healthcheck") && !project.has_added_service(service.name);
    let (slow, quick): (Vec<_>, Vec<_>) = project.services().partition(is_slow);
    let slow_names: Vec<&str> = slow.iter().map(|service| service.name).collect();
    for service in quick.iter().filter(|_| !slow_names.is_empty()) {
        document["services"][service.name]["depends_on"] = json!(slow_names);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Secrets;

    fn ordered(services: &Value) -> Value {
        let project = ComposeProject::new(json!({"services": services}), Secrets::default());
        let mut document = project.document.clone();
        put_slow_services_first(&mut document, &project);
        document["services"].take()
    }

    #[test]
    fn only_a_project_with_a_health_check_and_no_order_is_given_one() {
        let db = json!({"healthcheck": {"test": "true"}});
        assert_eq!(
            ordered(&json!({"db": db, "workspace": {}})),
            json!({"db": db, "workspace": {"depends_on": ["db"]}})
        );
        for unchanged in [
            json!({"db": {}, "workspace": {}}),
            json!({"db": {"healthcheck": {}, "depends_on": ["workspace"]}, "workspace": {}}),
            json!({"db": {"healthcheck": {}, "network_mode": "service:workspace"}, "workspace": {}}),
        ] {
            assert_eq!(ordered(&unchanged), unchanged);
        }
    }
}
