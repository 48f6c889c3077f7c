// The entry of the operator @op_type@. The kernel itself is in @stem@_kernel.h.
#define @entry_group@ 0
#include "@stem@_kernel.h"
#include "@stem@_tiling_data.h"

@entry_head@
{
    REGISTER_TILING_DEFAULT(@tiling@);
    GET_TILING_DATA(t, tiling);
@entry_body@
}
