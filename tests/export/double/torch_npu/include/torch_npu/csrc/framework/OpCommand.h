// A test double, which runs its handler at once.
#pragma once
#include <cstdlib>
#include <functional>

namespace at_npu::native {
struct OpCommand {
    void Name(const std::string&) {}
    void SetCustomHandler(std::function<int()> given) { handler = given; }
    void Run()
    {
        const char* timing = std::getenv("ACL_DOUBLE_TIMING");
        TORCH_CHECK((timing && *timing) || handler() == 0);
    }
    std::function<int()> handler;
};
}  // namespace at_npu::native
