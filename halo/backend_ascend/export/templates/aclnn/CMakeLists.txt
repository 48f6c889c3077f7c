cmake_minimum_required(VERSION 3.16)
project(test_@op_name@ LANGUAGES CXX)

set(OP_API "$ENV{ASCEND_OPP_PATH}/vendors/customize/op_api" CACHE PATH "Where the operator's package put op_api")

add_executable(test_@op_name@ main.cpp)
target_compile_features(test_@op_name@ PRIVATE cxx_std_11)
target_compile_definitions(test_@op_name@ PRIVATE "EXAMPLE_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}/../data\"")
target_include_directories(test_@op_name@ PRIVATE "$ENV{ASCEND_HOME_PATH}/include" "${OP_API}/include")
target_link_directories(test_@op_name@ PRIVATE "$ENV{ASCEND_HOME_PATH}/lib64" "${OP_API}/lib")
target_link_libraries(test_@op_name@ PRIVATE cust_opapi nnopbase ascendcl)
