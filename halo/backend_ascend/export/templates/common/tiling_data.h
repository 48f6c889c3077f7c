// What the host decides before it launches @stem@.
#ifndef @STEM@_TILING_DATA_H
#define @STEM@_TILING_DATA_H

#include <cstdint>

struct @tiling@ {
    // Set by ComputeTiling.
    uint64_t workspaceBytes;
    uint64_t offsets[@most_regions@];  // Of the regions of the workspace.
    uint32_t blocks[@most_launches@];   // Of each launch; one with 0 is left out.
    uint32_t variant;
    // The caller's sizes and parameters.
@scalar_fields@
};

#endif
