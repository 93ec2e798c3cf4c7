# shellcheck shell=bash disable=SC2154 # scripts/matrix sets $scripts and $cache
# Installs other projects' programs that judge what labctl has made, and tells the tests where they are.

# conda_folder FOLDER PACKAGE...: installs the packages from conda-forge, unless the folder is there.
conda_folder() {
  [[ -d $1 ]] || micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}

# Has the tests pass each transcript that they export to Harbor's validator.
use_harbor_validator() {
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
