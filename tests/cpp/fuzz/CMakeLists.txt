# The fuzzers rely on a sanitizer to see most faults, so only such builds link and run them. The linter reads them all.
function(add_fuzzer name seeds)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE tilewright_core)
  if(TILEWRIGHT_SANITIZE MATCHES address)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} 0 ${seeds} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  else()
    set_target_properties(fuzz_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

add_fuzzer(parser 2000)
add_fuzzer(cache 2000)
add_fuzzer(simulator 200)
