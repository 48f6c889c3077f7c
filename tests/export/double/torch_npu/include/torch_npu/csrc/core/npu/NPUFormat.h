// A test double, for which a tensor that requires a gradient stands for one in fractals.
#pragma once

namespace at_npu::native {
inline int64_t get_npu_format(const at::Tensor& x) { return x.requires_grad() ? ACL_FORMAT_FRACTAL_NZ : ACL_FORMAT_ND; }
}  // namespace at_npu::native
