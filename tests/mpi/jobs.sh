# shellcheck shell=bash
# Sourced by the scripts that test multi_worker. It builds their programs.

# shellcheck source=tests/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/../checks.sh"
# shellcheck source=scripts/mpi.sh
source scripts/mpi.sh

# shellcheck disable=SC2034  # for the scripts that source this one
{
    tests=$build/optimized/tests/mpi_tests
    failures=$build/optimized/tests/mpi_failures
    example=$build/optimized/examples/train_fashion_mnist_mpi
}

# ends_with PATTERN COMMAND...: on 3 ranks, the job fails in good time and says why.
ends_with() {
    local output status=0 started=$SECONDS limit=30
    output=$(OMPI_MCA_odls_base_sigkill_timeout=0 on_ranks $limit 3 "${@:2}" 2>&1) || status=$?
    printf '%s\nstatus %d\n' "$output" $status
    ((status != 0 && SECONDS - started < limit)) && grep -qE "$1" <<<"$output"
}

# fails SCENARIO PATTERN
fails() {
    check "MPI failure: $1" ends_with "$2" "$failures" "$1"
}

scripts/install-packages "${mpi_packages[@]}" "${test_packages[@]}"
configure optimized -Doptimization=2 -Dwerror=true -Dtests=true -Dexamples=true
prepare "building the MPI tests" compile optimized tests/mpi_{tests,failures} examples/train_fashion_mnist_mpi
