# The CMake package: `find_package(tilewright)` gives the static library `tilewright::tilewright` and one header.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tilewright")
set_target_properties(tilewright_core PROPERTIES EXPORT_NAME tilewright)
target_compile_features(tilewright_core INTERFACE $<INSTALL_INTERFACE:cxx_std_17>)
install(TARGETS tilewright_core EXPORT tilewright INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}"
        ARCHIVE COMPONENT library)

file(CONFIGURE OUTPUT tilewright-config.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/tilewright-targets.cmake")
]])
write_basic_package_version_file(tilewright-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT tilewright NAMESPACE tilewright:: FILE tilewright-targets.cmake DESTINATION "${package_folder}"
        COMPONENT library)
install(FILES "${PROJECT_BINARY_DIR}/tilewright-config.cmake" "${PROJECT_BINARY_DIR}/tilewright-config-version.cmake"
        DESTINATION "${package_folder}" COMPONENT library)
install(FILES src/api/tilewright.h TYPE INCLUDE COMPONENT library)
