find_package(GTest REQUIRED)

# One program per folder, so that work on one area builds only its tests.
file(GLOB areas CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *)
foreach(area IN LISTS areas)
  file(GLOB sources CONFIGURE_DEPENDS "${area}/*_test.cpp")
  if(sources)
    add_executable(${area}_tests ${sources})
    target_include_directories(${area}_tests PRIVATE .)
    target_link_libraries(${area}_tests PRIVATE tilewright_core GTest::gtest_main)
    add_test(NAME ${area} COMMAND ${area}_tests WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  endif()
endforeach()
