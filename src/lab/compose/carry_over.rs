//! The changes to a Compose project that keep each of its services working in a worker as it did on one machine.

use super::{Adapter, mounts, names, remove_key, services_mut};
use crate::diagnostic::{Error, Result};
use crate::files::FileSource;
use crate::stack::{ComposeProject, ComposeService, MAY_EXIT_KEY, WORKSPACE, escape_dollars, literal};
use serde_json::{Value, json};
use std::path::PathBuf;

/// The name of a Dockerfile that was written in the Compose file, or stood outside its context.
const MOVED_DOCKERFILE: &str = "labctl.Dockerfile";

impl Adapter<'_> {
    /// Makes the changes that keep each service working as it did.
    pub fn carry_over(&mut self) -> Result<()> {
        self.leave_out_unused_services();
        self.share_built_images();
        let original = self.snapshot();
        self.remove_what_compose_adds();
        for service in original.services() {
            mounts::replace_host_mounts(self, service)?;
            mounts::replace_secrets_and_configs(self, service, &original.document)?;
            self.copy_build_context(service)?;
            names::keep_container_name(self, service, &original);
            names::drop_fixed_addresses(self, service, &original);
            self.allow_exit(service, &original);
        }
        mounts::spell_out_volumes_from(self);
        mounts::report_nested_mounts(self);
        if let Some(change) = self.host_files.describe_changed_modes() {
            self.report(change);
        }
        for path in std::mem::take(&mut self.host_files.left_out) {
            self.report(format!("left {} out of the copy", self.host_files.display(&path)));
        }
        Ok(())
    }

    /// Removes the services that have no copy, and every dependency on a service that is not there.
    fn leave_out_unused_services(&mut self) {
        for service in self.snapshot().services() {
            if service.keys["scale"] == 0 || service.keys["deploy"]["replicas"] == 0 {
                remove_key(&mut self.document["services"], service.name);
                self.report(format!("left out `{}`, which has no replica", service.name));
            }
        }
        let present = self.document["services"].clone();
        for (_, keys) in services_mut(&mut self.document) {
            if let Some(Value::Object(dependencies)) = keys.get_mut("depends_on") {
                dependencies.retain(|name, _| present.get(name).is_some());
            }
        }
    }

    /// Gives a service that runs another's built image the same `build`, since labctl names built images itself.
    fn share_built_images(&mut self) {
        let project = self.snapshot();
        for builder in project.services().filter(|service| service.has("build") && service.has("image")) {
            let users = project.services().filter(|service| service.keys["image"] == builder.keys["image"]);
            for user in users.filter(|user| user.name == builder.name || !user.has("build")) {
                let keys = &mut self.document["services"][user.name];
                keys["build"] = builder.keys["build"].clone();
                remove_key(keys, "image");
            }
        }
    }

    /// Removes the defaults that `docker compose config` spells out, and the keys that have done their job.
    fn remove_what_compose_adds(&mut self) {
        let project_name = literal(&self.document["name"]);
        if let Some(sections) = self.document.as_object_mut() {
            let is_used_up =
                |key: &str| ["name", "version", "secrets", "configs"].contains(&key) || key.starts_with("x-");
            sections.retain(|key, _| !is_used_up(key));
        }
        for section in ["networks", "volumes"] {
            let Some(Value::Object(entries)) = self.document.get_mut(section) else { continue };
            for (name, keys) in entries {
                let usual_name = json!(format!("{project_name}_{name}"));
                if let Some(keys) = keys.as_object_mut() {
                    keys.retain(|key, value| *value != json!({}) && !(key == "name" && *value == usual_name));
                }
            }
        }
        for (_, keys) in services_mut(&mut self.document) {
            if let Some(keys) = keys.as_object_mut() {
                keys.retain(|key, value| !value.is_null() && !["profiles", "pull_policy"].contains(&key.as_str()));
            }
            if keys["networks"] == json!({"default": null}) {
                remove_key(keys, "networks");
            }
        }
    }

    /// Copies the folder that the service is built from, and points its `build` at the copy.
    fn copy_build_context(&mut self, service: ComposeService) -> Result<()> {
        let Some(context) = service.keys["build"].get("context") else { return Ok(()) };
        let context = PathBuf::from(literal(context));
        if !context.is_dir() {
            let message = format!("the build context of `{}`, {}, is not a folder", service.name, context.display());
            return Err(Error::bad_input(message).hint("labctl builds only from a folder that it can freeze"));
        }
        let folder = format!("{}/{}", self.host_files.destination, service.name);
        self.host_files.copy_build_context(&context, &folder)?;

        let build = &mut self.document["services"][service.name]["build"];
        build["context"] = escape_dollars(&folder).into();
        let moved = format!("{folder}/{MOVED_DOCKERFILE}");
        let dockerfile = build.get("dockerfile").map_or_else(|| "Dockerfile".into(), literal);
        if let Some(text) = remove_key(build, "dockerfile_inline") {
            self.host_files.files.insert(moved, FileSource::text(literal(&text)));
            build["dockerfile"] = MOVED_DOCKERFILE.into();
        } else if self.host_files.files.get(&format!("{folder}/{dockerfile}")).is_none() {
            let path = context.join(&dockerfile);
            if !path.is_file() {
                return Err(Error::bad_input(format!(
                    "`{}` is built from {}, which is missing",
                    service.name,
                    path.display()
                )));
            }
            self.host_files.copy(&path, &moved, &[])?;
            build["dockerfile"] = MOVED_DOCKERFILE.into();
        }
        self.report_copy(format!("copied the build context of `{}` to templates/{folder}", service.name));
        Ok(())
    }

    /// Lets a service end with status 0, as any may under Compose, unless something shows that it is a server.
    fn allow_exit(&mut self, service: ComposeService, original: &ComposeProject) {
        let is_restarted =
            service.text("restart").is_some_and(|policy| policy == "always" || policy == "unless-stopped");
        let is_server = is_restarted || ["healthcheck", "ports", "expose"].iter().any(|key| service.has(key));
        if !is_server && service.name != WORKSPACE && !original.runs_once(service.name) {
            self.document["services"][service.name][MAY_EXIT_KEY] = true.into();
            self.report_copy(format!(
                "`{}` may end with status 0, since nothing shows that it is a server; the worker is ready without waiting \
                 for that",
                service.name
            ));
        }
    }
}
