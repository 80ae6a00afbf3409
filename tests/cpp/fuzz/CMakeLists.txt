# Fuzzers, under ASan and UBSan. Each is built only when asked for, and instruments only the code that it tests.
add_library(sanitized INTERFACE)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
target_compile_options(sanitized INTERFACE ${sanitizers} -O0 -g1 -ffp-contract=off)
target_compile_definitions(sanitized INTERFACE _GLIBCXX_ASSERTIONS)
target_link_options(sanitized INTERFACE ${sanitizers})
target_link_libraries(sanitized INTERFACE tilewright_settings Threads::Threads)

# Each folder is one unit, which saves most of the time. They are left out of the compilation database, where
# clang-tidy would find each file twice.
function(add_sanitized_objects name)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/src/")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${folder})
  endforeach()
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${sources})
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_link_libraries(${name} PRIVATE sanitized)
endfunction()
add_sanitized_objects(sanitized_support support/*.cpp)
add_sanitized_objects(sanitized_ir ir/*.cpp ir/*/*.cpp)
add_sanitized_objects(sanitized_cache runtime/cache.cpp runtime/environment.cpp)
add_sanitized_objects(sanitized_simulator sim/*.cpp sim/check/*.cpp sim/cuda/*.cpp sim/decode/*.cpp sim/machine/*.cpp
                      sim/models/*.cpp)

function(add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE sanitized sanitized_support ${ARGN})
endfunction()
add_fuzzer(parser sanitized_ir)
add_fuzzer(cache sanitized_cache)
add_fuzzer(simulator sanitized_ir sanitized_simulator tilewright_core)

add_custom_target(fuzz COMMAND fuzz_parser 0 2000 COMMAND fuzz_cache 0 2000 WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
                  USES_TERMINAL)
