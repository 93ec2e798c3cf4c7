//! Finds the mistakes that would keep a Compose service from being built or started, such as a misspelt key or a
//! missing file. No stack can waive these.

use super::breach::Breaches;
use crate::diagnostic::Error;
use crate::files::FileSet;
use crate::stack::{ComposeService, MountKind, literal};

/// The keys whose misspellings are reported, separated by spaces. Each is long enough that a word one typo away from it
/// is no other key of Compose's. Compose itself judges the rest.
const COMMON_KEYS: &str = "build cap_drop command container_name depends_on entrypoint environment healthcheck \
    hostname image logging mem_limit memswap_limit networks pids_limit privileged read_only restart security_opt \
    stop_grace_period tmpfs ulimits volumes working_dir";

/// The keys of `build` that labctl honours.
const BUILD_KEYS: [&str; 4] = ["context", "dockerfile", "args", "target"];

/// Checks one service. The files that it names must be among `templates`, the files below the lab's `templates/`.
pub fn check(service: ComposeService, templates: &FileSet, breaches: &mut Breaches) {
    check_name(service, breaches);
    check_spelling(service, breaches);
    for profile in service.seccomp_profiles() {
        require_file(templates, &profile, &["services", service.name, "security_opt"], breaches);
    }
    for mount in service.mounts() {
        if let MountKind::Copy(path) = &mount.kind
            && templates.folder(path).is_empty()
        {
            require_file(templates, path, &["services", service.name, "volumes"], breaches);
        }
    }
    check_image_source(service, templates, breaches);
    check_build_keys(service, breaches);
}

fn check_name(service: ComposeService, breaches: &mut Breaches) {
    if service.name.is_empty() || !service.name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        let reason = "a service's name is made of letters, digits, `.`, `_` and `-`";
        breaches.forbid_key(None, &["services", service.name], reason);
    }
}

fn check_spelling(service: ComposeService, breaches: &mut Breaches) {
    for (key, _) in service.entries() {
        if let Some(intended) = intended_key(key) {
            let error = Error::bad_input(format!("Compose has no key `{key}`")).suggesting(key, [intended]);
            breaches.add(None, &["services", service.name, key], error);
        }
    }
}

/// The common key of which `key` is a misspelling, if there is one.
fn intended_key(key: &str) -> Option<&'static str> {
    if COMMON_KEYS.split_whitespace().any(|known| known == key) {
        return None;
    }
    let is_one_typo_away = |known: &&str| known.len().abs_diff(key.len()) <= 1 && strsim::osa_distance(known, key) == 1;
    COMMON_KEYS.split_whitespace().find(is_one_typo_away)
}

/// Checks that the service has either a `build` whose Dockerfile exists, or an `image`.
fn check_image_source(service: ComposeService, templates: &FileSet, breaches: &mut Breaches) {
    if let Some(context) = service.build_context() {
        let dockerfile = service.keys["build"].get("dockerfile").map_or_else(|| "Dockerfile".into(), literal);
        let file = format!("{context}/{}", dockerfile.trim_start_matches("./"));
        require_file(templates, &file, &["services", service.name, "build"], breaches);
    } else if !service.has("image") {
        let error = Error::bad_input(format!("the service `{}` has no `image` or `build`", service.name));
        breaches.add(None, &["services", service.name], error);
    }
}

fn check_build_keys(service: ComposeService, breaches: &mut Breaches) {
    let Some(build) = service.keys["build"].as_object() else { return };
    for key in build.keys() {
        if !BUILD_KEYS.contains(&key.as_str()) {
            let reason = "labctl builds from `context`, `dockerfile`, `args` and `target` only";
            breaches.forbid_key(None, &["services", service.name, "build", key], reason);
        }
    }
}

/// Adds a breach at the path `keys` unless `file` is among the templates.
fn require_file(templates: &FileSet, file: &str, keys: &[&str], breaches: &mut Breaches) {
    if templates.get(file).is_none() {
        let error = Error::bad_input(format!("there is no file templates/{file}"))
            .hint("write the path relative to the lab's templates/ folder");
        breaches.add(None, keys, error);
    }
}
