# Builds the device code as the library @stem@_kernels, for CANN 8.1 to 9.0.
set(SOC_VERSION "Ascend@chip@" CACHE STRING "The chip, as npu-smi info names it")
set(RUN_MODE "npu" CACHE STRING "npu, or sim for the vendor's simulator")
set(ASCEND_CANN_PACKAGE_PATH "$ENV{ASCEND_HOME_PATH}" CACHE PATH "The CANN toolkit")
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_file(ASCENDC_RULES ascendc.cmake NO_DEFAULT_PATH PATHS
    "${ASCEND_CANN_PACKAGE_PATH}/tools/tikcpp/ascendc_kernel_cmake"
    "${ASCEND_CANN_PACKAGE_PATH}/compiler/tikcpp/ascendc_kernel_cmake")
if(NOT ASCENDC_RULES)
    message(FATAL_ERROR "CANN was not found. Source its set_env.sh, or pass -DASCEND_CANN_PACKAGE_PATH=<toolkit>.")
endif()
if(NOT CMAKE_GENERATOR MATCHES "Makefiles")
    message(FATAL_ERROR "CANN's rules read the link.txt of a Makefile build. Pass -G 'Unix Makefiles'.")
endif()
include("${ASCENDC_RULES}")
# Those rules turn run paths off. Give a target just its INSTALL_RPATH, so that it can find the library.
set(CMAKE_SKIP_RPATH FALSE)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

ascendc_library(@stem@_kernels SHARED @kernel_files@)
# The kernel has all its own flags and barriers.
ascendc_compile_options(@stem@_kernels PRIVATE --cce-auto-sync=off)
