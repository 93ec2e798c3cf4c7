//! Keeps the copy of `templates/gateway` that an earlier `labctl init` wrote working with today's labctl.
//!
//! A lab's own files win over the shipped ones. An earlier gateway has no meter, so without this every such lab would
//! go without one although its operator never changed the gateway.

use crate::diagnostic::{ErrorContext, Result};
use crate::files::{self, FileSet, FileSource};

const START: &str = "gateway/start";
const DOCKERFILE: &str = "gateway/Dockerfile";

/// The digests of `start` as earlier releases shipped it.
const EARLIER_STARTS: [&str; 5] = [
    "5550f6e9cddb715e8db3171d08ef386caa8314d4d274e3bb986a9e3000459e6f",
    "aa8b36c86e789273c893cea3d74e09acc055adeff723c13fd9fa094c2433a3f0",
    "32da2b21b8d58db8975393f7331c0811acd6334aaa6ecd307ef050d820b05455",
    "3dbe5a58fbb623effd740fb350b8b067fa0dd0fd5f2b74424c119c5cc3c90311",
    "353fae824fd1d0be7a35ba091dff17f235817730a315d9169928b17c06e447d6",
];

/// Where the image has the files of the servers for the model and the documentation.
const SERVER_FOLDER: &str = "/opt/gateway";

/// Replaces a `start` that is unchanged from an earlier release by the one in `shipped`, and makes an earlier
/// Dockerfile copy the files that today's `start` runs. Both sets are the contents of `templates/`.
pub fn bring_up_to_date(templates: &mut FileSet, shipped: &FileSet) -> Result<()> {
    if let (Some(start), Some(todays)) = (templates.get(START), shipped.get(START)) {
        let digest = start.open().and_then(files::digest).doing(format!("read templates/{START}"))?;
        if EARLIER_STARTS.contains(&digest.as_str()) {
            templates.insert(START, todays.clone());
        }
    }
    let Some(mut dockerfile) = templates.text(DOCKERFILE)? else { return Ok(()) };
    let as_written = dockerfile.clone();
    if !dockerfile.contains(SERVER_FOLDER) {
        dockerfile += &format!("\nCOPY certificates {SERVER_FOLDER}/certificates\nCOPY model {SERVER_FOLDER}/model\n");
    }
    if !dockerfile.contains("COPY docs ") {
        dockerfile += &format!("\nCOPY docs {SERVER_FOLDER}/docs\n");
    }
    // An earlier `start` that the operator has edited serves documentation with nginx.
    if templates.text(START)?.is_some_and(|start| start.contains("/usr/sbin/nginx")) && !dockerfile.contains("nginx") {
        dockerfile = dockerfile.replacen(" squid", " nginx-light squid", 1);
    }
    if dockerfile != as_written {
        templates.insert(DOCKERFILE, FileSource::text(dockerfile));
    }
    Ok(())
}
