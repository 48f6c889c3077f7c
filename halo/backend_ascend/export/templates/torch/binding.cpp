// Registers @stem@ with PyTorch as torch.ops.@namespace@.run.
#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <tuple>

#include "launch.h"
#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"
#include "torch_npu/csrc/framework/OpCommand.h"

namespace @namespace@ {
namespace {

constexpr at::ScalarType kTypes[] = {@scalar_types@};

void Require(const std::string& error) { TORCH_CHECK_VALUE(error.empty(), "@stem@: ", error); }

// torch_npu may keep a tensor in a layout of its own, such as FRACTAL_NZ, which its shape does not show.
bool IsRowMajor(const at::Tensor& tensor)
{
    const int64_t format = at_npu::native::get_npu_format(tensor);
    return format == ACL_FORMAT_ND || format == ACL_FORMAT_NCHW || format == ACL_FORMAT_NHWC ||
        format == ACL_FORMAT_NCDHW;
}

// Returns the outputs that are not in place.
std::vector<at::Tensor> Call(const std::vector<at::Tensor>& inputs, Tiling t, c10::Device device)
{
    std::vector<Shape> shapes;
    for (const at::Tensor& input : inputs) {
        shapes.push_back(input.sizes().vec());
    }
    Require(ReadSizes(shapes, t));
    Require(ComputeTiling(t));

    const c10::DeviceGuard guard(device);
    const at::TensorOptions options = at::TensorOptions().device(device);
    const std::vector<TensorInfo> declared = Tensors(t);
    std::vector<at::Tensor> tensors;
    for (size_t i = 0; i != kInputs; ++i) {
        const char* name = declared[i].name;
        TORCH_CHECK_TYPE(inputs[i].scalar_type() == kTypes[i], "@stem@: ", name, " must be ", declared[i].dtype);
        TORCH_CHECK_VALUE(inputs[i].device() == device, "@stem@: ", name, " must be on ", device);
        TORCH_CHECK_VALUE(IsRowMajor(inputs[i]), "@stem@: ", name, " has a private format. Convert it with ",
            "torch_npu.npu_format_cast(", name, ", 2).");
        for (size_t other = 0; other != kInputs && declared[i].isOutput; ++other) {
            if (other != i) {
                at::assert_no_overlap(inputs[i], inputs[other]);
            }
        }
        tensors.push_back(inputs[i].contiguous());
    }
    for (size_t i = kInputs; i != declared.size(); ++i) {
        tensors.push_back(at::empty(declared[i].shape, options.dtype(kTypes[i])));
    }
    const at::Tensor workspace = at::empty({static_cast<int64_t>(t.workspaceBytes)}, options.dtype(at::kByte));

    std::vector<void*> addresses;
    for (const at::Tensor& tensor : tensors) {
        addresses.push_back(tensor.data_ptr());
    }
    void* scratch = workspace.data_ptr();
    const aclrtStream stream = c10_npu::getCurrentNPUStream().stream(false);
    // Through torch_npu's queue, so that the launches follow the work that it has not yet issued.
    at_npu::native::OpCommand command;
    command.Name("@stem@");
    command.SetCustomHandler([=]() -> int { return static_cast<int>(Launch(t, addresses.data(), scratch, stream)); });
    command.Run();

    for (size_t i = 0; i != kInputs; ++i) {
        if (declared[i].isOutput && !tensors[i].is_same(inputs[i])) {
            inputs[i].copy_(tensors[i]);
        }
    }
    return {tensors.begin() + kInputs, tensors.end()};
}

@result_type@ Run(@parameters@)
{
    Tiling t = {};
@scalar_writes@
@call@
}

}  // namespace

TORCH_LIBRARY(@namespace@, library) { library.def("run@schema@"); }

TORCH_LIBRARY_IMPL(@namespace@, @dispatch_key@, library) { library.impl("run", TORCH_FN(Run)); }

}  // namespace @namespace@
