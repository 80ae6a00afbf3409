cmake_minimum_required(VERSION 3.25)
project(tilewright VERSION 0.1.0 LANGUAGES CXX)

option(TILEWRIGHT_PYTHON "Build the Python extension module" ON)
option(TILEWRIGHT_TESTS "Build the C++ tests" OFF)
option(TILEWRIGHT_WERROR "Treat compiler warnings as errors" OFF)
# Other builds take each file alone, so that an edit rebuilds little and a missing include shows.
string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" Release is_release)
option(TILEWRIGHT_UNITY "Compile each folder as one translation unit" ${is_release})
set(TILEWRIGHT_SANITIZE "" CACHE STRING "Sanitizers to build everything with, as -fsanitize takes them")
include(cmake/units.cmake)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A release is built on the user's machine, so its build time counts. Passes gain little from more than -O1.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -ffp-contract=off")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Once it has inlined them, g++ 12 takes the comparison of an empty std::optional for a read of its value, and
  # `"text" + string` for an overlapping copy. Other kinds of build keep both warnings.
  string(APPEND CMAKE_CXX_FLAGS_RELEASE " -Wno-maybe-uninitialized -Wno-restrict")
  if(TILEWRIGHT_UNITY)
    add_compile_options(-Wno-subobject-linkage)  # In a joined folder, g++ takes each file for a header.
  endif()
endif()
if(TILEWRIGHT_SANITIZE)
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=${TILEWRIGHT_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS")
endif()
set(hot_folders "/src/(arith|driver|runtime|sim|targets/cuda/launch)/")

find_package(Threads REQUIRED)
if(TILEWRIGHT_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
else()
  find_package(Python 3.10 COMPONENTS Interpreter)
endif()

# The folder of an installed Python package, or nothing.
function(find_python_package variable name)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import pathlib, sys; print(next(p for s in sys.path if (p := pathlib.Path(s, '${name}')).is_dir()))"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

find_python_package(cmeel_prefix cmeel.prefix)
find_path(FMT_INCLUDE_DIR fmt/base.h HINTS "${cmeel_prefix}/include" DOC "Headers of fmt 11 or newer" REQUIRED)

add_library(tilewright_settings INTERFACE)
target_include_directories(tilewright_settings INTERFACE src)
target_include_directories(tilewright_settings SYSTEM INTERFACE "${FMT_INCLUDE_DIR}")
# Descriptors and nodes are written with designated initialisers that leave most fields out.
target_compile_options(tilewright_settings INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror>)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/python/")
join_folders(core_sources)
add_library(tilewright_core STATIC ${core_sources})
target_link_libraries(tilewright_core PUBLIC $<BUILD_INTERFACE:tilewright_settings> Threads::Threads ${CMAKE_DL_LIBS})
# Tests spend their time in the simulator's inner loops, so those are optimised in every kind of build.
# Its arithmetic must round as it is written.
file(GLOB simulator_loops CONFIGURE_DEPENDS src/sim/machine/*.cpp src/sim/cuda/*.cpp src/sim/run/scheduler.cpp
     src/sim/models/accesses.cpp src/sim/models/control.cpp src/sim/models/locals.cpp src/sim/models/matrix.cpp
     src/sim/models/memory.cpp src/sim/ascend/*.cpp)
list(FILTER simulator_loops EXCLUDE REGEX "ascend/(decode|findings|lockstep|npu|output)")
set_source_files_properties(${simulator_loops} PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=off")

if(TILEWRIGHT_SANITIZE MATCHES address)
  list(FILTER core_sources INCLUDE REGEX "/src/sim/(machine|cuda|check|models)/")
  set_source_files_properties(${core_sources} PROPERTIES COMPILE_OPTIONS "-O1;-ffp-contract=off")
elseif(is_release)
  list(FILTER core_sources INCLUDE REGEX "${hot_folders}")
  set_source_files_properties(${core_sources} PROPERTIES COMPILE_OPTIONS -O2)
endif()

include(cmake/install.cmake)
if(TILEWRIGHT_PYTHON)
  add_subdirectory(src/python)
endif()
if(TILEWRIGHT_TESTS)
  find_package(GTest)
  if(GTest_FOUND)
    enable_testing()
    add_subdirectory(tests/cpp)
  else()
    message(WARNING "GoogleTest was not found, so the C++ tests are not built")
  endif()
endif()
