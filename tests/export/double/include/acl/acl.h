// A test double of the part of the ACL runtime that exported projects call.
#pragma once
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

using aclError = int;
using aclrtStream = void*;
using aclrtEvent = void*;
enum aclFormat { ACL_FORMAT_NCHW, ACL_FORMAT_NHWC, ACL_FORMAT_ND, ACL_FORMAT_FRACTAL_NZ = 29, ACL_FORMAT_NCDHW };
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_DEVICE = 1, ACL_MEMCPY_DEVICE_TO_HOST };

aclError aclInit(const char* configuration);
aclError aclFinalize();
const char* aclGetRecentErrMsg();
aclError aclrtSetDevice(int32_t device);
aclError aclrtResetDevice(int32_t device);
aclError aclrtCreateStream(aclrtStream* stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtMalloc(void** address, size_t bytes, aclrtMemMallocPolicy policy);
aclError aclrtFree(void* address);
aclError aclrtMemcpy(void* target, size_t room, const void* source, size_t bytes, aclrtMemcpyKind kind);
aclError aclrtCreateEvent(aclrtEvent* event);
aclError aclrtDestroyEvent(aclrtEvent event);
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent start, aclrtEvent stop);

namespace acl_double {
struct Argument {
    const void* bytes;
    size_t size;
};
uint32_t Launch(const char* entry, uint32_t blocks, std::initializer_list<Argument> arguments);
}  // namespace acl_double
