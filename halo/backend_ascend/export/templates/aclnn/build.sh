#!/bin/bash
# Lets msopgen make the project for the installed CANN in build/, puts the sources in it, and builds the package.
set -euo pipefail
cd "$(dirname "$0")"

if ! command -v msopgen > /dev/null; then
    echo "msopgen was not found. Source the set_env.sh of CANN first." >&2
    exit 1
fi
if [ ! -d build/project ]; then
    mkdir -p build
    install -m 600 @op_name@.json build/  # msopgen refuses a file that others may write.
    msopgen gen -i build/@op_name@.json -c ai_core-Ascend@chip@ -lan cpp -out build/project
    rm -f build/project/op_{host,kernel}/@op_name@_tiling.h
fi

# The kernel has all its own flags and barriers. The rule's name depends on the release.
rules=build/project/op_kernel/CMakeLists.txt
if ! grep -q cce-auto-sync=off "$rules"; then
    if grep -q npu_op_kernel "$rules"; then
        echo 'npu_op_kernel_options(ascendc_kernels ALL OPTIONS --cce-auto-sync=off)' >> "$rules"
    else
        sed -i '1i add_ops_compile_options(ALL OPTIONS --cce-auto-sync=off)' "$rules"
    fi
fi
cp op_host/* build/project/op_host/
cp op_kernel/* build/project/op_kernel/
cd build/project
bash build.sh
