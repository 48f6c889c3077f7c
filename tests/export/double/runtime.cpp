// Device memory is the process's own. A launch is a request to the test, which runs it in the simulator:
// requests go out on one pipe, and the test reads and writes memory by commands on another.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

#include "acl/acl.h"

namespace {

std::map<uintptr_t, size_t> allocations;
bool timing = false;  // Between two events. Those launches repeat the first, and are not run.
bool deviceSet = false;

FILE* Pipe(const char* variable, const char* mode) { return fdopen(std::atoi(std::getenv(variable)), mode); }

// The bytes from `address` to the end of its allocation, or -1 if aclrtMalloc did not give it.
long long Room(uintptr_t address)
{
    auto next = allocations.upper_bound(address);
    if (next == allocations.begin() || address > std::prev(next)->first + std::prev(next)->second) {
        return -1;
    }
    return std::prev(next)->first + std::prev(next)->second - address;
}

}  // namespace

uint32_t acl_double::Launch(const char* entry, uint32_t blocks, std::initializer_list<Argument> arguments)
{
    static FILE* requests = Pipe("ACL_DOUBLE_REQUESTS", "w");
    static FILE* commands = Pipe("ACL_DOUBLE_COMMANDS", "r");
    if (timing) {
        return 0;
    }
    std::fprintf(requests, "%s %u", entry, blocks);
    for (const Argument& argument : arguments) {
        unsigned long long bits = 0;
        std::memcpy(&bits, argument.bytes, argument.size);
        std::fprintf(requests, " %llu:%zu:%lld", bits, argument.size, Room(bits));
    }
    std::fputc('\n', requests);
    struct {
        uint64_t kind;  // 0 done, 1 read, 2 write.
        void* address;
        uint64_t bytes;
    } command;
    while (std::fflush(requests) == 0 && std::fread(&command, sizeof command, 1, commands) == 1) {
        if (command.kind == 0) {
            return 0;
        }
        const size_t moved = command.kind == 1 ? std::fwrite(command.address, 1, command.bytes, requests) :
                                                 std::fread(command.address, 1, command.bytes, commands);
        if (moved != command.bytes) {
            break;
        }
    }
    return 1;
}

aclError aclInit(const char*) { return 0; }
aclError aclFinalize() { return deviceSet; }
const char* aclGetRecentErrMsg() { return nullptr; }
aclError aclrtSetDevice(int32_t) { return deviceSet = true, 0; }
aclError aclrtResetDevice(int32_t) { return deviceSet = false, 0; }
aclError aclrtCreateStream(aclrtStream*) { return !deviceSet; }
aclError aclrtDestroyStream(aclrtStream) { return 0; }
aclError aclrtSynchronizeStream(aclrtStream) { return 0; }
aclError aclrtCreateEvent(aclrtEvent*) { return 0; }
aclError aclrtDestroyEvent(aclrtEvent) { return 0; }
aclError aclrtRecordEvent(aclrtEvent, aclrtStream) { return timing = !timing, 0; }
aclError aclrtEventElapsedTime(float* milliseconds, aclrtEvent, aclrtEvent) { return *milliseconds = 1, 0; }

aclError aclrtMalloc(void** address, size_t bytes, aclrtMemMallocPolicy)
{
    if (!deviceSet || bytes == 0) {
        return 1;
    }
    *address = std::memset(std::malloc(bytes), 0xAB, bytes);
    allocations[reinterpret_cast<uintptr_t>(*address)] = bytes;
    return 0;
}

aclError aclrtFree(void* address)
{
    if (allocations.erase(reinterpret_cast<uintptr_t>(address)) == 0) {
        return 1;
    }
    std::free(address);
    return 0;
}

aclError aclrtMemcpy(void* target, size_t room, const void* source, size_t bytes, aclrtMemcpyKind kind)
{
    const void* device = kind == ACL_MEMCPY_HOST_TO_DEVICE ? target : source;
    if (bytes > room || Room(reinterpret_cast<uintptr_t>(device)) < static_cast<long long>(bytes)) {
        return 1;
    }
    std::memcpy(target, source, bytes);
    return 0;
}
