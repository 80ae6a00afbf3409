cmake_minimum_required(VERSION 3.25)
project(scale LANGUAGES CXX)

find_package(tilewright 0.1 REQUIRED)
add_executable(scale scale.cpp)
target_link_libraries(scale PRIVATE tilewright::tilewright)
