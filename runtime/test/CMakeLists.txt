# The runtime's unit tests: a folder for each of its own, and how all of them start Open MPI.
find_package(GTest REQUIRED)
include(GoogleTest)

# Tests may run as root, on more ranks than cores, and on a machine with no network.
set(mpiVariables OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm)
set(mpirunFlags --map-by :OVERSUBSCRIBE --bind-to none)
set(mpirun ${MPIEXEC_EXECUTABLE} ${mpirunFlags} -n)

foreach(folder IN LISTS folders)
  partita_add_folder(${folder})
endforeach()
