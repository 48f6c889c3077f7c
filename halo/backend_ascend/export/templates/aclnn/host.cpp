// The definition, shape inference and tiling of the operator @op_type@.
#include <cstdio>

#include "@stem@_tiling.h"
#include "register/op_def_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace {

using namespace @namespace@;

// The position of each output among Tensors(t), its type, and a bit for each axis with a constant extent.
constexpr size_t kOutputs[] = {@output_positions@};
constexpr ge::DataType kOutputTypes[] = {@output_types@};
constexpr uint32_t kFixedAxes[] = {@fixed_axes@};
constexpr size_t kOutputCount = sizeof kOutputs / sizeof kOutputs[0];

Shape ShapeOf(const gert::Shape& given)
{
    Shape shape;
    for (size_t axis = 0; axis < given.GetDimNum(); ++axis) {
        shape.push_back(given.GetDim(axis));
    }
    return shape;
}

// CANN may show a tensor without axes as one of a single element.
Shape ShapeOf(const gert::Shape& given, const TensorInfo& declared)
{
    return declared.shape.empty() && given.GetShapeSize() == 1 ? Shape() : ShapeOf(given);
}

std::string ReadAttributes(const gert::RuntimeAttrs* attributes, Tiling& t)
{
    (void)attributes;
    (void)t;
@attribute_reads@
    return "";
}

ge::graphStatus Report(const std::string& error)
{
    if (error.empty()) {
        return ge::GRAPH_SUCCESS;
    }
    std::fprintf(stderr, "@op_type@: %s\n", error.c_str());
    return ge::GRAPH_FAILED;
}

ge::graphStatus InferShape(gert::InferShapeContext* context)
{
    Tiling t = {};
    std::string error = ReadAttributes(context->GetAttrs(), t);
    std::vector<Shape> inputs;
    bool known = true;  // In a graph, an extent may be -1 until the call.
    for (size_t i = 0; i != kInputs; ++i) {
        inputs.push_back(ShapeOf(*context->GetInputShape(i), Tensors(t)[i]));
        for (int64_t extent : inputs.back()) {
            known = known && extent >= 0;
        }
    }
    error = error.empty() && known ? ReadSizes(inputs, t) : error;
    const std::vector<TensorInfo> tensors = Tensors(t);
    for (size_t i = 0; i != kOutputCount && error.empty(); ++i) {
        gert::Shape* shape = context->GetOutputShape(i);
        shape->SetDimNum(0);
        for (int64_t extent : tensors[kOutputs[i]].shape) {
            shape->AppendDim(known || (kFixedAxes[i] >> shape->GetDimNum() & 1) ? extent : -1);
        }
    }
    return Report(error);
}

ge::graphStatus InferDataType(gert::InferDataTypeContext* context)
{
    for (size_t i = 0; i != kOutputCount; ++i) {
        context->SetOutputDataType(i, kOutputTypes[i]);
    }
    return ge::GRAPH_SUCCESS;
}

ge::graphStatus Tile(gert::TilingContext* context)
{
    Tiling t = {};
    std::string error = ReadAttributes(context->GetAttrs(), t);
    std::vector<Shape> inputs;
    for (size_t i = 0; i != kInputs; ++i) {
        inputs.push_back(ShapeOf(context->GetInputShape(i)->GetOriginShape(), Tensors(t)[i]));
    }
    error = error.empty() ? ReadSizes(inputs, t) : error;
    error = error.empty() ? ComputeTiling(t) : error;
    for (size_t i = 0; i != kOutputCount && error.empty(); ++i) {
        const TensorInfo output = Tensors(t)[kOutputs[i]];
        error = CheckShape(output, ShapeOf(context->GetOutputShape(i)->GetOriginShape(), output));
    }
    Tiling* data = context->GetTilingData<Tiling>();
    size_t* workspaces = context->GetWorkspaceSizes(1);
    if (data == nullptr || workspaces == nullptr) {
        error = "there is no room for the tiling data";
    }
    if (error.empty()) {
        *data = t;
        context->SetTilingKey(t.variant);
        context->SetBlockDim(t.blocks[0] > 0 ? t.blocks[0] : 1);  // With no work, the entry returns at once.
        const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
        workspaces[0] = platform.GetLibApiWorkSpaceSize() + t.workspaceBytes;
    }
    return Report(error);
}

}  // namespace

namespace ops {

class @op_type@ : public OpDef {
public:
    explicit @op_type@(const char* name) : OpDef(name)
    {
@definition@
        this->SetInferShape(InferShape).SetInferDataType(InferDataType);
        this->AICore().SetTiling(Tile).AddConfig("ascend910b");
    }
};

OP_ADD(@op_type@);

}  // namespace ops
