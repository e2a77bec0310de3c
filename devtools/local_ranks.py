"""How tests and benchmarks start ranks: all on this machine, and often as root in a container."""

MPIRUN = ["mpirun", "--map-by", ":OVERSUBSCRIBE", "--bind-to", "none"]
VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Open MPI need not look for a network.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
}
# Where ranks outnumber cores, those that wait must give way to those that work.
CROWDED_VARIABLES = VARIABLES | {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMP_WAIT_POLICY": "passive",
    # UCX's memory hooks serve RDMA, and can take a process 0.4 s to install.
    "UCX_MEM_EVENTS": "no",
}
