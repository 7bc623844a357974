# shellcheck shell=bash
# Sourced by the scripts that start MPI jobs, all of which stay on this machine.

# shellcheck disable=SC2034  # for the scripts that source this one
mpi_packages=(libopenmpi-dev openmpi-bin)

# Open MPI reads its options from the environment. Ranks and their threads may outnumber the cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1
# Shared memory and loopback only, and no probing for displays or accelerators.
export OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
export HWLOC_COMPONENTS=-gl,-opencl

# on_ranks SECONDS RANKS [MPIRUN_OPTION...] PROGRAM [ARGUMENT...]: gives status 124 or 137 if time runs out.
on_ranks() {
    timeout --kill-after=5 "$1" mpirun -n "${@:2}" </dev/null
}
