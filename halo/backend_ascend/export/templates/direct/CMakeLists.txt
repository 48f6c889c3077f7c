cmake_minimum_required(VERSION 3.16)
project(@stem@ LANGUAGES C CXX)

include(kernels.cmake)

add_executable(test_@stem@ main.cpp)
target_compile_features(test_@stem@ PRIVATE cxx_std_11)
target_compile_definitions(test_@stem@ PRIVATE "EXAMPLE_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}/data\"")
target_link_libraries(test_@stem@ PRIVATE @stem@_kernels ascendcl)
set_target_properties(test_@stem@ PROPERTIES INSTALL_RPATH "$ORIGIN/lib")

enable_testing()
add_test(NAME example COMMAND test_@stem@)
