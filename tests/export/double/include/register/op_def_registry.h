// A test double of what an operator's host code sees of CANN. One context serves all three of its functions.
#pragma once
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace ge {
enum graphStatus { GRAPH_SUCCESS, GRAPH_FAILED };
enum DataType { DT_FLOAT, DT_FLOAT16, DT_BF16 = 27 };
enum Format { FORMAT_ND };
}  // namespace ge

namespace gert {

struct Shape {
    std::vector<int64_t> extents;
    size_t GetDimNum() const { return extents.size(); }
    int64_t GetDim(size_t axis) const { return extents.at(axis); }
    int64_t GetShapeSize() const { return std::accumulate(extents.begin(), extents.end(), 1L, std::multiplies<int64_t>()); }
    void SetDimNum(size_t count) { extents.resize(count); }
    void AppendDim(int64_t extent) { extents.push_back(extent); }
    const Shape& GetOriginShape() const { return *this; }
};

struct RuntimeAttrs {
    std::vector<const void*> values;
    template <typename T>
    const T* GetAttrPointer(size_t position) const { return static_cast<const T*>(values.at(position)); }
};

struct Context {
    std::vector<Shape> inputs, outputs;
    RuntimeAttrs attributes;
    std::vector<ge::DataType> types;
    std::vector<uint8_t> tiling;
    uint64_t key;
    uint32_t blocks;
    size_t workspace;

    const RuntimeAttrs* GetAttrs() const { return &attributes; }
    const Shape* GetInputShape(size_t position) const { return &inputs.at(position); }
    Shape* GetOutputShape(size_t position) { return &outputs.at(position); }
    void SetOutputDataType(size_t position, ge::DataType type) { types.at(position) = type; }
    template <typename T>
    T* GetTilingData() { return tiling.resize(sizeof(T)), reinterpret_cast<T*>(tiling.data()); }
    void SetTilingKey(uint64_t given) { key = given; }
    void SetBlockDim(uint32_t given) { blocks = given; }
    void* GetPlatformInfo() const { return nullptr; }
    size_t* GetWorkspaceSizes(size_t) { return &workspace; }
};
using InferShapeContext = Context;
using InferDataTypeContext = Context;
using TilingContext = Context;

}  // namespace gert

namespace ops {

enum Option { REQUIRED };

struct OpDef {
    using Function = ge::graphStatus (*)(gert::Context*);
    Function inferShape = nullptr, inferType = nullptr, tile = nullptr;

    explicit OpDef(const char*) {}
    OpDef& Input(const char*) { return *this; }
    OpDef& Output(const char*) { return *this; }
    OpDef& Attr(const char*) { return *this; }
    OpDef& ParamType(Option) { return *this; }
    OpDef& AttrType(Option) { return *this; }
    OpDef& DataType(std::vector<ge::DataType>) { return *this; }
    OpDef& Format(std::vector<ge::Format>) { return *this; }
    OpDef& AutoContiguous() { return *this; }
    OpDef& Float() { return *this; }
    OpDef& Int() { return *this; }
    OpDef& AICore() { return *this; }
    OpDef& AddConfig(const char*) { return *this; }
    OpDef& SetInferShape(Function given) { return inferShape = given, *this; }
    OpDef& SetInferDataType(Function given) { return inferType = given, *this; }
    OpDef& SetTiling(Function given) { return tile = given, *this; }
};

}  // namespace ops

#define OP_ADD(type) type registered(#type)
