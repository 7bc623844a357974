# shellcheck shell=bash disable=SC2154  # scripts/build.sh, which comes first, sets $build
# Sourced by the scripts that need PyTorch or LibTorch. They share one installation, under the build folder.
#   XLOSS_LIBTORCH  a LibTorch of your own, as the folder that holds its include/ and lib/

torch_version=2.16.0
python_version=3.13
torch_env=$(realpath "$build")/peers/env

# Makes $torch_env, a Python environment with PyPI's PyTorch in it. That brings gigabytes of CUDA libraries.
# The benchmarks' JAX needs Python 3.12 or later, which conda-forge has if the system does not.
install_torch() {
    local conda
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        "$conda" create --quiet --yes --prefix "$torch_env" --override-channels --channel conda-forge \
            "python=$python_version" pip
    else
        scripts/install-packages python3-venv python3-dev
        python3 -m venv "$torch_env"
    fi
    "$torch_env/bin/python" -m pip --quiet install "torch==$torch_version" numpy
}

installed_libtorch() {
    compgen -G "$torch_env/lib/python*/site-packages/torch-$torch_version*" >/dev/null &&
        compgen -G "$torch_env/lib/python3.??/site-packages/torch"
}

# Installs PyTorch in $torch_env, unless it is there.
require_torch() {
    installed_libtorch >/dev/null && return
    echo "Installing PyTorch in $torch_env"
    rm -rf "$(dirname "$torch_env")"
    install_torch
}

# configure_with_torch NAME OPTION...: `configure` with LibTorch, which it installs if need be.
# It sets $libtorch to LibTorch's folder.
configure_with_torch() {
    [[ -n ${XLOSS_LIBTORCH:-} ]] || require_torch
    libtorch=${XLOSS_LIBTORCH:-$(installed_libtorch)}
    configure "$@" -Doptimization=2 "-Dtorch=$libtorch"
}

# The settings under which a benchmark runs PyTorch.
favour_torch() {
    # Freed memory stays mapped, so that a peer pays no page faults for its results. All arrays get huge pages.
    GLIBC_TUNABLES=$(printf 'glibc.malloc.%s:' mmap_max=0 trim_threshold=$((1 << 40)) arena_max=1 hugetlb=1)
    export GLIBC_TUNABLES=${GLIBC_TUNABLES%:}
    # OpenMP's threads spin from one call to the next, but not into the next contender's turn.
    export KMP_BLOCKTIME=2
}
