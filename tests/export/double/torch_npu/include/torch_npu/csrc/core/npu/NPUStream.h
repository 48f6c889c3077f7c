// A test double, whose NPU is the CPU.
#pragma once
#define PrivateUse1 CPU

namespace c10_npu {
struct NPUStream {
    void* stream(bool) const { return nullptr; }
    c10::Device device() const { return c10::kCPU; }
};
inline NPUStream getCurrentNPUStream() { return {}; }
}  // namespace c10_npu
