// A test double.
#pragma once
#include <cstdint>

namespace platform_ascendc {
struct PlatformAscendC {
    explicit PlatformAscendC(void*) {}
    uint32_t GetLibApiWorkSpaceSize() const { return 16 << 20; }
};
}  // namespace platform_ascendc
