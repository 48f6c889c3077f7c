// Calls the installed operator @op_type@. An argument names another folder of example data.
#include "aclnn_@op_name@.h"
#include "example.h"

namespace {

constexpr aclDataType kTypes[] = {@acl_types@};

aclTensor* Wrap(const example::Shape& shape, aclDataType type, void* address)
{
    example::Shape strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis > 1; --axis) {
        strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
    }
    return aclCreateTensor(
        shape.data(), shape.size(), type, strides.data(), 0, ACL_FORMAT_ND, shape.data(), shape.size(), address);
}

}  // namespace

int main(int argc, char** argv)
{
    void* workspace = nullptr;  // Freed with the device.
    std::vector<aclTensor*> tensors;
    const int status = example::Run(argc > 1 ? argv[1] : EXAMPLE_FOLDER,
        [&](const example::Tiling& t, const std::vector<void*>& addresses, aclrtStream stream) {
            for (size_t i = tensors.size(); i < addresses.size(); ++i) {
                tensors.push_back(Wrap(example::Tensors(t)[i].shape, kTypes[i], addresses[i]));
            }
            uint64_t workspaceBytes = 0;
            aclOpExecutor* executor = nullptr;
            REQUIRE_OK(aclnn@op_type@GetWorkspaceSize(@call_arguments@, &workspaceBytes, &executor));
            if (workspace == nullptr) {
                workspace = example::Allocate(workspaceBytes);
            }
            REQUIRE_OK(aclnn@op_type@(workspace, workspaceBytes, executor, stream));
        });
    for (aclTensor* tensor : tensors) {
        aclDestroyTensor(tensor);
    }
    return status;
}
