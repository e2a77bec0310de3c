# Tests of the core alone: a toy program on a toy device stands in for the compiler and a target.
add_executable(partita_toy_job ToyJob.cpp)
target_link_libraries(partita_toy_job PRIVATE partita_runtime_core)

add_executable(partita_runtime_core_test AlgorithmTest.cpp BalancerTest.cpp DataTest.cpp JobTest.cpp
  ResumingTest.cpp WatchingTest.cpp)
add_dependencies(partita_runtime_core_test partita_toy_job)
list(JOIN mpiVariables " " variables)
list(JOIN mpirunFlags " " flags)
target_compile_definitions(partita_runtime_core_test PRIVATE
  TOY_JOB="$<TARGET_FILE:partita_toy_job>" MPIRUN="${MPIEXEC_EXECUTABLE}"
  MPIRUN_FLAGS="${flags}" MPI_VARIABLES="${variables}")
target_link_libraries(partita_runtime_core_test PRIVATE partita_runtime_core GTest::gmock_main)
gtest_discover_tests(partita_runtime_core_test TEST_PREFIX "core." PROPERTIES TIMEOUT 300)
