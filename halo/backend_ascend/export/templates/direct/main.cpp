// Launches @stem@ through the ACL runtime. An argument names another folder of example data.
#include "example.h"
#include "launch.h"

#ifndef EXAMPLE_FOLDER
#define EXAMPLE_FOLDER "data"
#endif

int main(int argc, char** argv)
{
    void* workspace = nullptr;  // Freed with the device.
    return example::Run(argc > 1 ? argv[1] : EXAMPLE_FOLDER,
        [&](const example::Tiling& t, const std::vector<void*>& tensors, aclrtStream stream) {
            if (workspace == nullptr) {
                workspace = example::Allocate(t.workspaceBytes);
            }
            REQUIRE_OK(@namespace@::Launch(t, tensors.data(), workspace, stream));
        });
}
