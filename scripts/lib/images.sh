# shellcheck shell=bash
# Makes the test images from Debian and npm packages, for an engine that reaches no registry.
# The stand-ins carry the official images' names, so the shipped template is tested as it ships.

harper_version=4.7.19
node_image=node:22-slim
# shellcheck disable=SC2154 # the script that sources this sets $scripts
agents=$scripts/../fixtures/agents

# npm_packages AGENT...: the packages that these shipped agents install with npm.
npm_packages() { for agent; do sed -n 's/^install: npm install --global //p' "$agents/$agent.yaml"; done; }

agent_packages=$(npm_packages claude-code codex)
# Editing this file, or moving an agent to another version, makes the images again.
recipe=$(cksum <<<"$(<"${BASH_SOURCE[0]}")$agent_packages" | cut -d' ' -f1)

make_images() {
  make_image bench/busybox:local make_busybox
  make_image "$node_image" make_node
  make_image "harperdb/harperdb:$harper_version" make_harper
}

# make_image NAME FUNCTION: calls FUNCTION NAME SCRATCH_FOLDER unless the image is current.
make_image() {
  local scratch
  [[ $(docker image inspect -f '{{index .Config.Labels "recipe"}}' "$1" 2>/dev/null) == "$recipe" ]] && return
  say "making the image $1"
  scratch=$(mktemp -d)
  chmod 755 "$scratch"
  "$2" "$1" "$scratch"
  rm -rf --one-file-system "$scratch"
}

import_tree() {
  tar -C "$2" -c . | docker import -c "LABEL recipe=$recipe" \
    -c 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$1" >/dev/null
}

make_busybox() {
  local tree=$2 applet library
  install_packages busybox-static
  mkdir -p "$tree"/{app,bin,etc,usr,tmp}
  chmod 1777 "$tree/tmp"
  ln -s ../bin "$tree/usr/bin"
  cp /bin/busybox /bin/bash "$tree/bin/"
  for applet in $(/bin/busybox --list); do
    [[ -e $tree/bin/$applet ]] || ln -s busybox "$tree/bin/$applet"
  done
  for library in $(ldd /bin/bash | grep -o '/[^ ]*'); do install -D "$library" "$tree$library"; done
  echo 'root:x:0:0::/:/bin/sh' >"$tree/etc/passwd"
  echo 'root:x:0:' >"$tree/etc/group"
  import_tree "$@"
}

# Debian 13 with its Node. Like the official image it has no git or curl: those wait in a package
# archive inside the image, so that the workspace Dockerfile's apt-get runs with no network.
make_node() {
  local tree=$2/tree
  install_packages mmdebstrap apt-utils debian-archive-keyring
  install_node
  # shellcheck disable=SC2016,SC2154 # mmdebstrap expands the hooks; debian.sh sets the keyring
  mmdebstrap --quiet --variant=minbase --include=nodejs --keyring="$debian_keyring" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --customize-hook='chroot "$1" useradd --uid 1000 --create-home node' \
    --customize-hook='mkdir -p "$1/srv/packages/partial"' \
    --customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install -qq --download-only \
      -o "Dir::Cache::Archives=$1/srv/packages" -o APT::Sandbox::User=root ca-certificates curl git procps nginx-light squid iptables \
      python3-venv' \
    trixie "$tree" "deb $(debian_mirror) trixie main"
  (cd "$tree/srv/packages" && apt-ftparchive packages . >Packages)
  echo 'deb [trusted=yes] file:/srv/packages ./' >"$tree/etc/apt/sources.list"
  npm install --global --prefix "$tree/usr/local" --loglevel=error npm@10 >/dev/null
  cache_agents "$tree" "$2/agents"
  import_tree "$1" "$tree"
}

# Fills root's npm cache with Claude Code and Codex, so that their own install commands run with no network.
cache_agents() {
  # shellcheck disable=SC2086 # one word for each package
  node "$1/usr/local/bin/npm" install --global --prefix "$2" --cache "$1/root/.npm" --ignore-scripts --loglevel=error \
    $agent_packages >/dev/null
  printf 'offline=true\nregistry=%s\n' "$(npm config get registry)" >"$1/root/.npmrc"
}

# Adds what the other shipped agents install to the Node image. They are large, and only the slow tests need them.
add_other_agents() {
  local packages wheel scratch python_version
  packages=$(npm_packages gemini-cli opencode copilot-cli)
  wheel=$(grep -o 'mini-swe-agent==.*' "$agents/mini-swe-agent.yaml")
  [[ $(docker image inspect -f '{{index .Config.Labels "agents"}}' "$node_image") == "$(cksum <<<"$packages$wheel")" ]] && return
  say "adding the other agents' packages to $node_image"
  scratch=$(mktemp -d)
  # shellcheck disable=SC2086 # one word for each package
  npm install --global --prefix "$scratch/unused" --cache "$scratch/image/npm" --ignore-scripts --loglevel=error $packages >/dev/null
  python_version=$(docker run --rm "$node_image" ls /srv/packages | sed -n 's/^python\(3\.[0-9]*\)-venv_.*/\1/p')
  python3 -m pip download --quiet --only-binary=:all: --python-version "$python_version" --dest "$scratch/image/wheels" "$wheel"
  docker build --quiet --tag "$node_image" --label "agents=$(cksum <<<"$packages$wheel")" --file - "$scratch/image" >/dev/null <<DOCKERFILE
FROM $node_image
COPY npm /root/.npm
COPY wheels /srv/wheels
RUN printf '[global]\nno-index = true\nfind-links = /srv/wheels\n' >/etc/pip.conf
DOCKERFILE
  rm -rf --one-file-system "$scratch"
}

make_harper() {
  install_node
  npm install --global --prefix "$2/npm-global" --ignore-scripts --loglevel=error \
    "harperdb@$harper_version" >/dev/null
  docker build --quiet --tag "$1" --file - "$2" >/dev/null <<DOCKERFILE
FROM $node_image
RUN userdel --remove node 2>/dev/null; useradd --uid 1000 --create-home harperdb
COPY --chown=1000:1000 npm-global /home/harperdb/.npm-global
USER harperdb
WORKDIR /home/harperdb
RUN mkdir hdb .harperdb && printf 'settings_path = /home/harperdb/hdb/harperdb-config.yaml\ninstall_user = harperdb\n' \
  >.harperdb/hdb_boot_properties.file
ENV PATH=/home/harperdb/.npm-global/bin:\$PATH
VOLUME /home/harperdb/hdb
CMD ["harperdb", "run"]
DOCKERFILE
}
