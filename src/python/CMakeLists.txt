find_python_package(nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_folder}/cmake")

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp)
join_folders(binding_sources)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
target_link_libraries(_core PRIVATE tilewright_core)
# Hidden visibility does not cover the standard library's templates, which could bind to another module's copies.
target_link_options(_core PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# The disk cache tells builds apart by this.
target_link_options(_core PRIVATE "LINKER:--build-id")

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tilewright COMPONENT python)
else()
  # A plain CMake build puts the module beside the Python sources, so `PYTHONPATH=python` finds it.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/python/tilewright")
endif()
