//! Writes the Dockerfile that installs an agent on top of a workspace's image.
//!
//! Most agents are installed with npm, and many images have no Node. Such an image gets a Node in a folder of its own,
//! which only the agent's programs have on their `PATH`.

use super::engine::Engine;
use crate::model::Cancel;
use crate::process::Exit;
use serde_json::json;

/// The variable that names another image to take Node from. That image must have Node under `/usr/local`.
const NODE_IMAGE_VARIABLE: &str = "LABCTL_NODE_IMAGE";
const DEFAULT_NODE_IMAGE: &str = "node:22-slim";

/// Exits with `LACKS_NODE_STATUS` unless there is npm, and Node 20 or later.
const PROBE: &str =
    r#"command -v npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' || exit 42"#;
const LACKS_NODE_STATUS: i32 = 42;

/// Runs the agent's install script, `$0`, with the added Node. That Node needs glibc, so Alpine gets its own instead.
const INSTALL_WITH_ADDED_NODE: &str = r#"bin=/opt/labctl/node/bin
if ! $bin/node --version; then rm -r /opt/labctl/node; apk add --no-cache nodejs npm; exec sh -ec "$0"; fi
before=$(ls $bin)
PATH=$bin:$PATH sh -ec "$0"
mkdir -p /usr/local/bin
for name in $(ls $bin); do
  echo "$before" | grep -qxF "$name" && continue
  rm -f "/usr/local/bin/$name"
  printf '#!/bin/sh\nPATH=%s:$PATH exec %s "$@"\n' $bin "$bin/$name" >"/usr/local/bin/$name"
  chmod 755 "/usr/local/bin/$name"
done"#;

/// The image that an agent is installed on.
pub struct BaseImage<'a> {
    pub tag: &'a str,
    /// The user that it runs as.
    pub user: &'a str,
}

/// The Dockerfile that runs the shell script `install` as root on top of `base`.
pub fn dockerfile(engine: &Engine, base: &BaseImage, install: &str, cancel: &Cancel) -> String {
    let BaseImage { tag, user } = base;
    let uses_npm = install.split(|c: char| !c.is_alphanumeric()).any(|word| word == "npm");
    if uses_npm && lacks_node(engine, tag, cancel) {
        let node_image = std::env::var(NODE_IMAGE_VARIABLE).unwrap_or_else(|_| DEFAULT_NODE_IMAGE.into());
        let run = json!(["env", "HOME=/root", "sh", "-ec", INSTALL_WITH_ADDED_NODE, install]);
        return format!(
            "FROM {node_image} AS node\nFROM {tag}\nUSER 0\nCOPY --from=node /usr/local /opt/labctl/node\nRUN {run}\nUSER {user}"
        );
    }
    let run = json!(["env", "HOME=/root", "sh", "-ec", install]);
    format!("FROM {tag}\nUSER 0\nRUN {run}\nUSER {user}")
}

/// False also if the image cannot be run, in which case the build says why.
fn lacks_node(engine: &Engine, image: &str, cancel: &Cancel) -> bool {
    let probe = engine.docker(["run", "--rm", "--network=none", "--user=0", "--entrypoint=sh", image, "-c", PROBE]);
    probe.cancel_on(cancel).capture().is_ok_and(|finished| finished.exit == Exit::Status(LACKS_NODE_STATUS))
}
