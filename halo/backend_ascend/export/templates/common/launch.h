// Launches @stem@. The aclrtlaunch headers are made by CANN's ascendc_library.
#ifndef @STEM@_LAUNCH_H
#define @STEM@_LAUNCH_H

#include "acl/acl.h"
@launch_includes@
#include "tiling.h"

namespace @namespace@ {

// Queues the launches on `stream` and returns 0, or the first error. `t` comes from ComputeTiling, `tensors` are
// device addresses in the order of Tensors(t), and `workspace` has t.workspaceBytes bytes.
inline uint32_t Launch(const Tiling& t, void* const* tensors, void* workspace, aclrtStream stream)
{
    uint8_t* scratch = static_cast<uint8_t*>(workspace);
    (void)scratch;
    uint32_t status = 0;
@launches@
    return status;
}

}  // namespace @namespace@

#endif
