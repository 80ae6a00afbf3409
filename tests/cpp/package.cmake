# Installs the CMake package, then builds and runs the example against it.
set(prefix "${BUILD}/package")
file(REMOVE_RECURSE "${prefix}")
function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()
run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${prefix}" --component library)
run("${CMAKE_COMMAND}" -S "${SOURCE}/examples/cpp" -B "${prefix}/example" -G "${GENERATOR}"
    "-DCMAKE_MAKE_PROGRAM=${MAKE}" "-DCMAKE_PREFIX_PATH=${prefix}" "-DCMAKE_CXX_COMPILER=${COMPILER}"
    "-DCMAKE_CXX_FLAGS=${FLAGS}")
run("${CMAKE_COMMAND}" --build "${prefix}/example")
run("${prefix}/example/scale")
