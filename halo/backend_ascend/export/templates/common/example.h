// Runs the example in data/ on device 0, compares the outputs with their limits, and times the call.
#ifndef @STEM@_EXAMPLE_H
#define @STEM@_EXAMPLE_H

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>

#include "acl/acl.h"
#include "@tiling_path@"

#define REQUIRE_OK(call) example::Require((call) == 0, #call " failed")

namespace example {

using namespace @namespace@;
using Bytes = std::vector<char>;
// Queues one call of the kernel, given the device address of each tensor.
using Call = std::function<void(const Tiling&, const std::vector<void*>&, aclrtStream)>;

constexpr double kSimulatedMicroseconds = @simulated_us@;  // 0 if it was not simulated.
constexpr int kTimedCalls = 20;

inline Tiling ExampleSizes()
{
    Tiling t = {};
@example_scalars@
    return t;
}

inline void Require(bool holds, const std::string& message)
{
    if (!holds) {
        const char* detail = aclGetRecentErrMsg();
        std::fprintf(stderr, "%s\n%s", message.c_str(), detail ? detail : "");
        std::exit(2);
    }
}

inline void* Allocate(size_t bytes)
{
    void* address = nullptr;
    REQUIRE_OK(aclrtMalloc(&address, bytes > 0 ? bytes : 1, ACL_MEM_MALLOC_HUGE_FIRST));
    return address;
}

inline Bytes Load(const std::string& folder, const TensorInfo& tensor, const char* suffix)
{
    const std::string path = folder + "/" + tensor.name + suffix;
    std::ifstream file(path, std::ios::binary);
    const Bytes bytes((std::istreambuf_iterator<char>(file)), std::istreambuf_iterator<char>());
    Require(file.is_open() && bytes.size() == tensor.Bytes(), path + " is missing or has the wrong length");
    return bytes;
}

template <typename T>
T As(const char* element)
{
    T value;
    std::memcpy(&value, element, sizeof value);
    return value;
}

inline long double Number(const std::string& dtype, const char* element)
{
    if (dtype == "float16") {
        const int bits = As<uint16_t>(element), exponent = (bits >> 10) & 31, fraction = bits & 1023;
        const double finite = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
        return (exponent < 31 ? finite : fraction ? NAN : INFINITY) * (bits >> 15 ? -1 : 1);
    }
    if (dtype == "bfloat16") {
        const uint32_t bits = static_cast<uint32_t>(As<uint16_t>(element)) << 16;
        return As<float>(reinterpret_cast<const char*>(&bits));
    }
    if (dtype == "float32") {
        return As<float>(element);
    }
    return dtype == "int64" ? As<int64_t>(element) : dtype == "int32" ? As<int32_t>(element) :
        dtype == "int16" ? As<int16_t>(element) : dtype == "int8" ? As<int8_t>(element) : As<uint8_t>(element);
}

inline bool Matches(const std::string& folder, const TensorInfo& tensor, const void* device)
{
    const Bytes lows = Load(folder, tensor, ".low.bin"), highs = Load(folder, tensor, ".high.bin");
    Bytes results(tensor.Bytes());
    if (!results.empty()) {
        REQUIRE_OK(aclrtMemcpy(results.data(), results.size(), device, results.size(), ACL_MEMCPY_DEVICE_TO_HOST));
    }
    size_t wrong = 0;
    for (size_t at = 0; at < results.size(); at += tensor.elementBytes) {
        const long double result = Number(tensor.dtype, &results[at]);
        const long double low = Number(tensor.dtype, &lows[at]), high = Number(tensor.dtype, &highs[at]);
        const bool right = std::isnan(low) ? std::isnan(result) : low <= result && result <= high;
        if (!right && wrong++ == 0) {
            std::printf("%s: element %zu is %Lg, not from %Lg to %Lg\n", tensor.name, at / tensor.elementBytes,
                result, low, high);
        }
    }
    std::printf("%s: %zu of %zu elements wrong\n", tensor.name, wrong, results.size() / tensor.elementBytes);
    return wrong == 0;
}

inline double Microseconds(const std::function<void()>& call, aclrtStream stream)
{
    aclrtEvent start = nullptr, stop = nullptr;
    REQUIRE_OK(aclrtCreateEvent(&start));
    REQUIRE_OK(aclrtCreateEvent(&stop));
    REQUIRE_OK(aclrtRecordEvent(start, stream));
    for (int i = 0; i < kTimedCalls; ++i) {
        call();
    }
    REQUIRE_OK(aclrtRecordEvent(stop, stream));
    REQUIRE_OK(aclrtSynchronizeStream(stream));
    float milliseconds = 0;
    REQUIRE_OK(aclrtEventElapsedTime(&milliseconds, start, stop));
    REQUIRE_OK(aclrtDestroyEvent(start));
    REQUIRE_OK(aclrtDestroyEvent(stop));
    return milliseconds * 1000.0 / kTimedCalls;
}

// Returns the exit code: 0 if all outputs are right, and 1 if not.
inline int Run(const std::string& folder, const Call& call)
{
    Tiling t = ExampleSizes();
    const std::string error = ComputeTiling(t);
    Require(error.empty(), error);
    aclrtStream stream = nullptr;
    REQUIRE_OK(aclInit(nullptr));
    REQUIRE_OK(aclrtSetDevice(0));
    REQUIRE_OK(aclrtCreateStream(&stream));

    const std::vector<TensorInfo> tensors = Tensors(t);
    std::vector<void*> addresses;
    for (const TensorInfo& tensor : tensors) {
        addresses.push_back(Allocate(tensor.Bytes()));
        if (addresses.size() <= kInputs && tensor.Bytes() > 0) {
            const Bytes bytes = Load(folder, tensor, ".bin");
            REQUIRE_OK(aclrtMemcpy(addresses.back(), bytes.size(), bytes.data(), bytes.size(), ACL_MEMCPY_HOST_TO_DEVICE));
        }
    }
    call(t, addresses, stream);
    REQUIRE_OK(aclrtSynchronizeStream(stream));
    bool right = true;
    for (size_t i = 0; i < tensors.size(); ++i) {
        right = (!tensors[i].isOutput || Matches(folder, tensors[i], addresses[i])) && right;
    }

    std::printf("measured %.2f us a call", Microseconds([&] { call(t, addresses, stream); }, stream));
    if (kSimulatedMicroseconds > 0) {
        std::printf(", simulated %.2f us", kSimulatedMicroseconds);
    }
    std::printf("\n%s\n", right ? "PASSED" : "FAILED");

    for (void* address : addresses) {
        REQUIRE_OK(aclrtFree(address));
    }
    REQUIRE_OK(aclrtDestroyStream(stream));
    REQUIRE_OK(aclrtResetDevice(0));
    REQUIRE_OK(aclFinalize());
    return right ? 0 : 1;
}

}  // namespace example

#endif
