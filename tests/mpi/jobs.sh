# shellcheck shell=bash
# Sourced by the scripts that test multi_worker.

# shellcheck source=tests/scripted.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripted.sh"
# shellcheck source=scripts/mpi.sh
source scripts/mpi.sh

# Jobs that start together would race to make one session folder.
export OMPI_MCA_orte_tmpdir_base=$scratch

# ends_with PATTERN COMMAND...: on 3 ranks, the job fails in good time and says why.
ends_with() {
    local output status=0 started=$SECONDS limit=30
    output=$(OMPI_MCA_odls_base_sigkill_timeout=0 on_ranks $limit 3 "${@:2}" 2>&1) || status=$?
    printf '%s\nstatus %d\n' "$output" $status
    ((status != 0 && SECONDS - started < limit)) && grep -qE "$1" <<<"$output"
}
