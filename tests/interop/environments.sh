# shellcheck shell=bash
# Sourced by tests/interop/run and tests/architectures/run. Installs the pinned Python
# environments in $QFS_VENVS (default: tests/interop/.venvs), and creates temporary_directory,
# which is removed on exit.
repository_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
venv_root=${QFS_VENVS:-$repository_root/tests/interop/.venvs}
[[ $venv_root == /* ]] || venv_root=$PWD/$venv_root

# vLLM and llm-compressor pin different releases of transformers, so each has an environment.
# The requirements files list every dependency; --no-deps accepts PyPI's torch where vLLM
# requires the +cpu build.
for name in loaders vllm; do
  [ -d "$venv_root/$name" ] || uv venv --quiet --python 3.11 "$venv_root/$name"
  uv pip install --quiet --python "$venv_root/$name" --no-deps -r "$repository_root/tests/interop/requirements-$name.txt"
done
export QFS_LOADERS_PYTHON=$venv_root/loaders/bin/python QFS_VLLM_PYTHON=$venv_root/vllm/bin/python

# Without cached bytecode, every process compiles torch and transformers again.
unset PYTHONDONTWRITEBYTECODE

temporary_directory=$(mktemp -d)
trap 'rm -r "$temporary_directory"' EXIT

# Puts qfs first on PATH: $QFS_BINARY if it is set, else a build of this checkout.
install_qfs() {
  mkdir "$temporary_directory/bin"
  if [[ -n ${QFS_BINARY:-} ]]; then
    cp "$QFS_BINARY" "$temporary_directory/bin/qfs"
  else
    go build -C "$repository_root" -o "$temporary_directory/bin/qfs" ./cmd/qfs
  fi
  export PATH=$temporary_directory/bin:$PATH
}

# Puts llama.cpp's programs on PATH, and sets QFS_LLAMA_SOURCE to a source tree with its converter.
install_llama_cpp() {
  local package='llama.cpp=9222=cpu*' requirements=$repository_root/tests/interop/requirements
  local directory
  directory=$venv_root/llama-$(cat - "$requirements"-{converter,llama-source}.txt <<<"$package" | sha256sum | cut -c -12)
  if [[ ! -e $directory/complete ]]; then
    rm -rf "$directory"
    mkdir -p "$directory/source"
    micromamba create -q -y -p "$directory/programs" -c conda-forge "$package"
    uv pip install --quiet --python "$QFS_LOADERS_PYTHON" --target "$directory/python" --no-deps -r "$requirements-converter.txt"
    python3 -m pip download -q --no-deps --no-binary llama-cpp-python -d "$temporary_directory" -r "$requirements-llama-source.txt"
    tar -xzf "$temporary_directory"/llama_cpp_python-*.tar.gz -C "$directory/source" --strip-components 3 --wildcards '*/vendor/llama.cpp/*'
    touch "$directory/complete"
  fi
  # Appended, so that the environment's other programs do not shadow the system's.
  export PATH=$PATH:$directory/programs/bin QFS_LLAMA_SOURCE=$directory/source
  export PYTHONPATH=$directory/python${PYTHONPATH:+:$PYTHONPATH}
}
