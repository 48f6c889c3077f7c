cmake_minimum_required(VERSION 3.16)
project(@stem@ LANGUAGES C CXX)

include(kernels.cmake)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
function(ask_python result code)
    execute_process(COMMAND "${Python3_EXECUTABLE}" -c "${code}"
        OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
    if(failed)
        message(FATAL_ERROR "${Python3_EXECUTABLE} needs torch and torch_npu. Pass -DPython3_EXECUTABLE=<python>.")
    endif()
    set(${result} "${answer}" PARENT_SCOPE)
endfunction()
ask_python(TORCH_PREFIX "import torch; print(torch.utils.cmake_prefix_path)")
ask_python(TORCH_NPU "import importlib.util as u; print(u.find_spec('torch_npu').submodule_search_locations[0])")
find_package(Torch REQUIRED HINTS "${TORCH_PREFIX}")
separate_arguments(TORCH_CXX_FLAGS)

add_library(@stem@_binding SHARED binding.cpp)
target_compile_features(@stem@_binding PRIVATE cxx_std_17)
target_compile_options(@stem@_binding PRIVATE ${TORCH_CXX_FLAGS})
target_include_directories(@stem@_binding PRIVATE "${TORCH_NPU}/include")
target_link_directories(@stem@_binding PRIVATE "${TORCH_NPU}/lib")
target_link_libraries(@stem@_binding PRIVATE @stem@_kernels ${TORCH_LIBRARIES} torch_npu)

# Both libraries go into the Python package, and find each other there.
set_target_properties(@stem@_kernels @stem@_binding PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/@namespace@")
set_target_properties(@stem@_binding PROPERTIES INSTALL_RPATH "$ORIGIN")
