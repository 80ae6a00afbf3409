# Optimising the tests would take far longer than running them.
string(APPEND CMAKE_CXX_FLAGS_RELEASE " -O0")

# One program per folder, so that work on one area builds only its tests. Further arguments are libraries.
function(add_test_program area)
  file(GLOB sources CONFIGURE_DEPENDS "${area}/*_test.cpp")
  if(NOT sources)
    return()
  endif()
  join_folders(sources)
  add_executable(${area}_tests ${sources})
  target_include_directories(${area}_tests PRIVATE .)
  target_link_libraries(${area}_tests PRIVATE ${ARGN} tilewright_core GTest::gtest_main)
  add_test(NAME ${area} COMMAND ${area}_tests WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

file(GLOB areas CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *)
list(REMOVE_ITEM areas cuda_launch)
foreach(area IN LISTS areas)
  add_test_program(${area})
endforeach()

add_subdirectory(fuzz)

# The launcher is tested against a stand-in for the driver, which is written against NVIDIA's own headers.
find_python_package(cuda_wheel nvidia/cu13)
find_path(CUDA_HEADERS nvrtc.h HINTS "$ENV{CUDA_HOME}/include" /usr/local/cuda/include "${cuda_wheel}/include")
if(CUDA_HEADERS AND EXISTS "${CUDA_HEADERS}/cuda.h")
  add_library(mock_driver SHARED cuda_launch/mock_driver.cpp)
  set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY mock)
  target_include_directories(mock_driver SYSTEM PUBLIC "${CUDA_HEADERS}")
  add_test_program(cuda_launch mock_driver)
else()
  message(STATUS "cuda.h and nvrtc.h were not found, so the launcher's tests are left out")
endif()

add_test(NAME package
         COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}"
                 "-DGENERATOR=${CMAKE_GENERATOR}" "-DMAKE=${CMAKE_MAKE_PROGRAM}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
                 "-DFLAGS=${CMAKE_CXX_FLAGS}" -P "${CMAKE_CURRENT_SOURCE_DIR}/package.cmake")
set_tests_properties(package PROPERTIES PASS_REGULAR_EXPRESSION "2.5 5 7.5\nerror: argument `y` of `main` has shape")
