// LocalTensor and GlobalTensor.
#pragma once

#include "engine_calls.h"

namespace halo {

template <class T>
HALO_INLINE constexpr int64_t bytes_of(int64_t elements) {
  return kType<T> == Type::I4 ? elements / 2 : elements * int64_t(sizeof(T));
}

// `a + b` or `a < b`, until it is assigned. An operator has no default arguments, so `b` brings the line.
struct Operand {
  View view;
  Site site;
};
template <class Tensor>
struct OperandOf : Operand {
  HALO_INLINE OperandOf(const Tensor& tensor, HALO_SITE) : Operand{tensor.halo_view, site} {}
};
template <class T>
struct Combination {
  Op op;
  View a;
  Operand b;
};
struct Comparison {
  AscendC::CMPMODE mode;
  View a;
  Operand b;
  uint32_t count;
};

}  // namespace halo

namespace AscendC {

template <class T>
class LocalTensor {
 public:
  using PrimType = T;

  HALO_INLINE LocalTensor() { halo_view.type = halo::kType<T>; }
  HALO_INLINE explicit LocalTensor(const halo::View& view) : halo_view(view) {
    halo_view.type = halo::kType<T>;
  }
  HALO_INLINE LocalTensor(TPosition position, int64_t address, int64_t size, HALO_SITE)
      : LocalTensor(halo::framework::place_tensor(position, address, halo::bytes_of<T>(size), site)) {}

  HALO_INLINE LocalTensor operator[](uint32_t offset) const {
    LocalTensor view = *this;
    view.halo_view.address += uint32_t(halo::bytes_of<T>(offset));
    return view;
  }
  template <class U>
  HALO_INLINE LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(halo_view);
  }

  HALO_CALL T GetValue(uint32_t index, HALO_SITE) const {
    if constexpr (halo::kType<T> == halo::Type::I4) halo::debug::not_modelled("GetValue of int4b_t", site);
    T value;
    halo::scalar::load(halo_view, halo::bytes_of<T>(index), &value, sizeof(T), site);
    return value;
  }
  template <class Given>
  HALO_CALL void SetValue(uint32_t index, const Given given, HALO_SITE) const {
    const T value = static_cast<T>(given);
    halo::scalar::store(halo_view, halo::bytes_of<T>(index), &value, sizeof(T), site);
  }
  // An operator has no default arguments, so the index brings the line with it.
  struct Index {
    HALO_INLINE Index(uint32_t value, HALO_SITE) : value(value), site(site) {}
    uint32_t value;
    halo::Site site;
  };
  HALO_CALL T& operator()(Index index) const {
    return *static_cast<T*>(
        halo::scalar::element_of(halo_view, halo::bytes_of<T>(index.value), sizeof(T), index.site));
  }

  HALO_CALL uint64_t GetPhyAddr(uint32_t offset = 0) const {
    return halo::scalar::address_of(halo_view, halo::bytes_of<T>(offset));
  }
  HALO_INLINE uint32_t GetLength() const { return halo_view.size_end - halo_view.address; }
  HALO_INLINE uint32_t GetSize() const {
    return halo::kType<T> == halo::Type::I4 ? GetLength() * 2 : GetLength() / uint32_t(sizeof(T));
  }
  HALO_INLINE void SetBufferLen(uint32_t bytes) { halo_view.size_end = halo_view.address + bytes; }
  HALO_INLINE void SetSize(uint32_t size) { SetBufferLen(uint32_t(halo::bytes_of<T>(size))); }
  HALO_CALL int32_t GetPosition() const { return int32_t(halo::framework::position_of(halo_view)); }
  HALO_CALL void SetShapeInfo(const ShapeInfo& shape) { halo::framework::shape_of(halo_view.buffer) = shape; }
  HALO_CALL ShapeInfo GetShapeInfo() const { return halo::framework::shape_of(halo_view.buffer); }
  HALO_CALL void SetUserTag(TTagType tag) { halo::framework::tag_of(halo_view) = tag; }
  HALO_CALL TTagType GetUserTag() const { return halo::framework::tag_of(halo_view); }
  template <class U>
  HALO_INLINE void SetAddrWithOffset(LocalTensor<U>& base, uint32_t offset) {
    *this = base[offset].template ReinterpretCast<T>();
  }

  // clang-format off
#define HALO_OPERATOR(sign, name) \
  HALO_INLINE halo::Combination<T> operator sign(halo::OperandOf<LocalTensor> b) const { \
    return {halo::Op::name, halo_view, b}; \
  }
  HALO_OPERATOR(+, Add) HALO_OPERATOR(-, Sub) HALO_OPERATOR(*, Mul) HALO_OPERATOR(/, Div)
  HALO_OPERATOR(&, And) HALO_OPERATOR(|, Or)
#undef HALO_OPERATOR
#define HALO_OPERATOR(sign, name) \
  HALO_INLINE halo::Comparison operator sign(halo::OperandOf<LocalTensor> b) const { \
    return {CMPMODE::name, halo_view, b, GetSize()}; \
  }
  HALO_OPERATOR(<, LT) HALO_OPERATOR(>, GT) HALO_OPERATOR(==, EQ) HALO_OPERATOR(<=, LE)
  HALO_OPERATOR(>=, GE) HALO_OPERATOR(!=, NE)
#undef HALO_OPERATOR
  HALO_CALL void operator=(const halo::Combination<T>& e) {
    halo::vector::lanewise(e.op, halo_view, &e.a, &e.b.view, 0, 0, halo::Lanes(GetSize()), e.b.site);
  }
  // clang-format on
  HALO_CALL void operator=(const halo::Comparison& e) {
    halo::vector::compare(&halo_view, e.a, &e.b.view, 0, e.mode, halo::Lanes(e.count), e.b.site);
  }

  halo::View halo_view;
};

template <class T>
class GlobalTensor {
 public:
  using PrimType = T;

  HALO_INLINE GlobalTensor() { halo_pointer.type = halo::kType<T>; }
  HALO_INLINE void SetGlobalBuffer(T* buffer, uint64_t size = 0) {
    halo_pointer.address = uint64_t(buffer);
    size_ = size;
  }
  HALO_INLINE GlobalTensor operator[](uint64_t offset) const {
    GlobalTensor view = *this;
    view.halo_pointer.address += halo::bytes_of<T>(offset);
    view.size_ -= offset;
    return view;
  }

  HALO_CALL T GetValue(uint64_t offset, HALO_SITE) const {
    T value;
    halo::scalar::load(halo_pointer.address + halo::bytes_of<T>(offset), &value, sizeof(T), true, site);
    return value;
  }
  HALO_CALL void SetValue(uint64_t offset, T value, HALO_SITE) {
    halo::scalar::store(halo_pointer.address + halo::bytes_of<T>(offset), &value, sizeof(T), true, site);
  }
  HALO_INLINE T& operator()(uint64_t offset) const { return *GetPhyAddr(offset); }

  HALO_INLINE const T* GetPhyAddr() const { return GetPhyAddr(0); }
  HALO_INLINE T* GetPhyAddr(uint64_t offset) const {
    return reinterpret_cast<T*>(halo_pointer.address + halo::bytes_of<T>(offset));
  }
  HALO_INLINE uint64_t GetSize() const { return size_; }
  template <CacheRwMode = CacheRwMode::RW>
  HALO_INLINE void SetL2CacheHint(CacheMode mode) {
    halo_pointer.bypasses_l2 = mode == CacheMode::CACHE_MODE_DISABLE;
  }
  HALO_CALL void SetShapeInfo(const ShapeInfo& shape) {
    halo::framework::shape_of(halo_pointer.address) = shape;
  }
  HALO_CALL ShapeInfo GetShapeInfo() const { return halo::framework::shape_of(halo_pointer.address); }

  halo::Pointer halo_pointer;

 private:
  uint64_t size_ = 0;
};

template <Hardware memory = Hardware::UB>
class LocalMemAllocator {
  static constexpr TPosition kPositions[] = {TPosition::GM, TPosition::VECCALC,  TPosition::A1,
                                             TPosition::A2, TPosition::B2,       TPosition::CO1,
                                             TPosition::C2, TPosition::C2PIPE2GM};

 public:
  HALO_INLINE uint32_t GetCurAddr() const { return next_; }
  template <TPosition position, class T>
  HALO_CALL LocalTensor<T> Alloc(uint32_t size, HALO_SITE) {
    const LocalTensor<T> tensor(position, next_, size, site);
    next_ += uint32_t(halo::bytes_of<T>(size));
    return tensor;
  }
  template <TPosition position, class T, uint32_t size>
  HALO_INLINE LocalTensor<T> Alloc(HALO_SITE) {
    return Alloc<position, T>(size, site);
  }
  template <class T>
  HALO_INLINE LocalTensor<T> Alloc(uint32_t size, HALO_SITE) {
    return Alloc<kPositions[int(memory)], T>(size, site);
  }
  template <class T, uint32_t size>
  HALO_INLINE LocalTensor<T> Alloc(HALO_SITE) {
    return Alloc<T>(size, site);
  }

 private:
  uint32_t next_ = 0;
};

}  // namespace AscendC
