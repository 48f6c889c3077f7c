# A test double of CANN's rules: a launch header for each entry, and the runtime in place of device code.
set(DOUBLE "${ASCEND_CANN_PACKAGE_PATH}")
set(CMAKE_SKIP_RPATH TRUE)  # As CANN does, so a project must see to it that its library is found.
add_library(ascendcl INTERFACE)
add_library(torch_npu INTERFACE)

function(ascendc_library name kind)
    set(headers "${CMAKE_BINARY_DIR}/include")
    foreach(source ${ARGN})
        file(WRITE "${headers}/empty/kernel_operator.h" "")
        execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -E -P "-I${headers}/empty" "${CMAKE_SOURCE_DIR}/${source}"
            OUTPUT_VARIABLE text)
        string(REGEX MATCHALL "KERNEL_TYPE_[A-Z0-9_]+" types "${text}")
        list(REMOVE_DUPLICATES types)
        list(LENGTH types count)
        if(count GREATER 1)
            message(FATAL_ERROR "${source} has several task types, and CANN would use the first for all")
        endif()
        string(REGEX MATCHALL "__global__ __aicore__ void [^)]*" entries "${text}")
        foreach(entry ${entries})
            string(REGEX MATCH "void ([A-Za-z0-9_]+)\\((.*)" _ "${entry}")
            set(function "${CMAKE_MATCH_1}")
            string(REPLACE "GM_ADDR" "void*" parameters "${CMAKE_MATCH_2}")
            string(REGEX REPLACE "[a-z0-9_*]+ ([A-Za-z0-9_]+)" "{&\\1, sizeof \\1}" arguments "${parameters}")
            file(WRITE "${headers}/aclrtlaunch_${function}.h"
                "#define ACLRT_LAUNCH_KERNEL(entry) aclrtlaunch_##entry\n"
                "inline uint32_t aclrtlaunch_${function}(uint32_t blockDim, aclrtStream, ${parameters})\n"
                "{ return acl_double::Launch(\"${function}\", blockDim, {${arguments}}); }\n")
        endforeach()
    endforeach()
    add_library(${name} ${kind} "${DOUBLE}/runtime.cpp")
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")
    target_include_directories(${name} PUBLIC "${DOUBLE}/include" "${headers}")
endfunction()

function(ascendc_compile_options name scope)
    file(WRITE "${CMAKE_BINARY_DIR}/device_options.txt" "${ARGN}")
endfunction()
