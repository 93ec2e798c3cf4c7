# shellcheck shell=bash disable=SC2154 # scripts/matrix sets $scripts and $cache
# Installs other projects' programs that judge what labctl has made, and tells the tests where they are.

# conda_folder FOLDER PACKAGE...: installs the packages from conda-forge, unless the folder is there.
conda_folder() {
  [[ -d $1 ]] || micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}

# Gives the tests Harbor, to whose validator they then pass each transcript that they export.
use_harbor() {
  local home=$cache/harbor
  conda_folder "$home" python=3.12 pip
  [[ -x $home/bin/harbor ]] || "$home/bin/pip" install --quiet --root-user-action ignore harbor==0.26.0
  export LABCTL_TEST_HARBOR_PYTHON=$home/bin/python
}

# Gives the tests llama.cpp's server and a small model for it.
use_real_model() {
  local home=$cache/llama
  conda_folder "$home" 'llama.cpp=*=cpu*' python=3.12 pip
  if [[ ! -e $home/model.gguf ]]; then
    "$home/bin/pip" install --quiet --root-user-action ignore gguf huggingface_hub ml_dtypes safetensors
    "$home/bin/python" "$scripts/small-model" "$home/model.partial"
    mv "$home/model.partial" "$home/model.gguf"
  fi
  export LABCTL_TEST_LLAMA=$home
}

# Gives the tests of Harbor tasks wheels to install, and an image with a Node that is whole under /usr/local, as the
# official one is. The stand-in for that image has Debian's Node, which cannot be moved.
use_task_software() {
  export LABCTL_TEST_PYTHON_PACKAGES=$cache/wheels
  [[ -d $cache/wheels ]] || python3 -m pip download --quiet --only-binary=:all: --dest "$cache/wheels" uv six
  conda_folder "$cache/node" nodejs=22
  docker image inspect bench/node:portable >/dev/null 2>&1 ||
    tar -C "$cache/node" -c --transform='s,^,usr/local/,S' bin lib | docker import - bench/node:portable >/dev/null
}

# Installs the test tools whose output labctl must understand, apart from those that the other tests need too.
use_test_tools() {
  local home=$cache/test-tools
  install_packages make perl
  conda_folder "$home" go-nocgo pytest
  [[ -d $home/node_modules ]] || npm install --prefix "$home" --loglevel=error tap mocha vitest jest jest-junit >/dev/null
  export LABCTL_TEST_TOOLS=$home
}
