// The host tiling function of @stem@, and the checks of its arguments. C++11, with no dependencies.
// A function that returns a string returns what is wrong, or "".
#ifndef @STEM@_TILING_H
#define @STEM@_TILING_H

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "@tiling_data_path@"

namespace @namespace@ {

using Tiling = @tiling@;
using Shape = std::vector<int64_t>;

constexpr size_t kInputs = @input_count@;
constexpr int64_t kLargestExtent = 2147483647;
constexpr uint64_t kWorkspaceAlignment = @alignment@;

@helpers@struct TensorInfo {
    const char* name;
    const char* dtype;
    const char* declaredShape;
    size_t elementBytes;
    bool isOutput;
    Shape shape;

    size_t Bytes() const
    {
        size_t bytes = elementBytes;
        for (int64_t extent : shape) {
            bytes *= static_cast<size_t>(extent);
        }
        return bytes;
    }
};

// The inputs, then the outputs that are not in place. All are dense and row-major.
inline std::vector<TensorInfo> Tensors(const Tiling& t)
{
    (void)t;
    return {
@tensor_rows@
    };
}

inline std::string Describe(const Shape& shape)
{
    std::string text;
    for (int64_t extent : shape) {
        text += (text.empty() ? "" : ", ") + std::to_string(extent);
    }
    return "(" + text + ")";
}

inline std::string CheckShape(const TensorInfo& tensor, const Shape& given)
{
    if (given == tensor.shape) {
        return "";
    }
    return std::string(tensor.name) + " must have the shape " + tensor.declaredShape + ", which is " +
        Describe(tensor.shape) + " here, but it has " + Describe(given);
}

inline int64_t Extent(const Shape& shape, size_t axis) { return axis < shape.size() ? shape[axis] : 0; }

// Sets the sizes that the shapes of the inputs give away. The caller has set the others, and the parameters.
inline std::string ReadSizes(const std::vector<Shape>& inputs, Tiling& t)
{
    if (inputs.size() != kInputs) {
        return "there must be " + std::to_string(kInputs) + " inputs";
    }
@size_reads@
    const std::vector<TensorInfo> tensors = Tensors(t);
    std::string error;
    for (size_t i = 0; i != kInputs && error.empty(); ++i) {
        error = CheckShape(tensors[i], inputs[i]);
    }
    return error;
}

inline uint32_t Blocks(int64_t count) { return count > 0 ? static_cast<uint32_t>(count) : 0; }

inline uint64_t Reserve(Tiling& t, uint64_t bytes)
{
    const uint64_t offset = t.workspaceBytes;
    t.workspaceBytes += (bytes + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
    return offset;
}

// From the sizes and parameters in `t`, fills in the rest. The launches are right only with these block counts.
inline std::string ComputeTiling(Tiling& t)
{
@checks@
    for (const TensorInfo& tensor : Tensors(t)) {
        for (int64_t extent : tensor.shape) {
            if (extent < 0 || extent > kLargestExtent) {
                return std::string(tensor.name) + " would have the shape " + Describe(tensor.shape);
            }
        }
    }
    t.workspaceBytes = 0;
@variants@
}

}  // namespace @namespace@

#endif
