// TPipe, and the queues and buffers that it hands memory to.
#pragma once

#include "tensor.h"

namespace halo {

// The two ends of a TQue at `position`.
constexpr AscendC::TPosition queue_end(AscendC::TPosition position, bool source) {
  using P = AscendC::TPosition;
  switch (position) {
    case P::A1:
    case P::B1:
    case P::C1:
    case P::VECIN: return source ? P::GM : position;
    case P::A2: return source ? P::A1 : position;
    case P::B2:
    case P::C2PIPE2GM: return source ? P::B1 : position;
    case P::C2: return source ? P::C1 : position;
    case P::CO1:
    case P::CO2:
    case P::VECOUT: return source ? position : P::GM;
    default: return position;
  }
}

}  // namespace halo

namespace AscendC {

template <TPosition from, TPosition to, int32_t depth, auto mask = 0>
class TQueBind {
 public:
  template <class T>
  HALO_CALL LocalTensor<T> AllocTensor(HALO_SITE) {
    static_assert(depth != 0, "a queue of depth 0 takes the tensor as an argument: AllocTensor(tensor)");
    return LocalTensor<T>(halo::framework::allocate(halo_queue, site));
  }
  template <class T>
  HALO_CALL void AllocTensor(LocalTensor<T>& tensor, HALO_SITE) {
    static_assert(depth == 0, "only a queue of depth 0 allocates in place");
    tensor = LocalTensor<T>(halo::framework::allocate(halo_queue, site));
  }
  template <class T>
  HALO_CALL bool EnQue(const LocalTensor<T>& tensor, HALO_SITE) {
    halo::framework::enqueue(halo_queue, tensor.halo_view, TPosition::MAX, TPosition::MAX, site);
    return true;
  }
  template <TPosition producer, TPosition consumer, class T>
  HALO_CALL bool EnQue(const LocalTensor<T>& tensor, HALO_SITE) {
    halo::framework::enqueue(halo_queue, tensor.halo_view, producer, consumer, site);
    return true;
  }
  template <class T>
  HALO_CALL LocalTensor<T> DeQue(HALO_SITE) {
    static_assert(depth != 0, "a queue of depth 0 takes the tensor as an argument: DeQue(tensor)");
    return LocalTensor<T>(halo::framework::dequeue(halo_queue, nullptr, site));
  }
  HALO_INLINE void DeQue(HALO_SITE) { DeQue<uint8_t>(site); }
  template <TPosition producer, TPosition consumer, class T>
  HALO_INLINE LocalTensor<T> DeQue(HALO_SITE) {
    return DeQue<T>(site);
  }
  template <class T>
  HALO_CALL void DeQue(LocalTensor<T>& tensor, HALO_SITE) {
    static_assert(depth == 0, "only a queue of depth 0 dequeues in place");
    halo::framework::dequeue(halo_queue, &tensor.halo_view, site);
  }
  template <class T>
  HALO_CALL void FreeTensor(LocalTensor<T>& tensor, HALO_SITE) {
    halo::framework::release(halo_queue, tensor.halo_view, site);
  }
  HALO_INLINE void FreeAllEvent(HALO_SITE) { halo::framework::await_releases(halo_queue, site); }

  HALO_INLINE int32_t GetTensorCountInQue() {
    return halo::framework::ask(halo_queue, halo::QueueFact::Queued);
  }
  HALO_INLINE bool HasTensorInQue() { return GetTensorCountInQue() > 0; }
  HALO_INLINE bool VacantInQue() { return GetTensorCountInQue() < depth; }
  HALO_INLINE bool HasIdleBuffer() { return halo::framework::ask(halo_queue, halo::QueueFact::Idle) > 0; }

  halo::Queue halo_queue = {from, to, depth, 0};
};

template <TPosition position, int32_t depth, auto mask = 0>
class TQue : public TQueBind<halo::queue_end(position, true), halo::queue_end(position, false), depth, mask> {
};

template <TPosition position = TPosition::LCM>
class TBuf {
 public:
  template <class T>
  HALO_CALL LocalTensor<T> Get(HALO_SITE) {
    return LocalTensor<T>(halo::framework::part_of(halo_view, -1, 0, site));
  }
  template <class T>
  HALO_INLINE LocalTensor<T> Get(uint32_t size, HALO_SITE) {
    return GetWithOffset<T>(size, 0, site);
  }
  template <class T>
  HALO_CALL LocalTensor<T> GetWithOffset(uint32_t size, uint32_t offset, HALO_SITE) {
    return LocalTensor<T>(halo::framework::part_of(halo_view, halo::bytes_of<T>(size), offset, site));
  }
  // A TBuf has a queue's calls, and they synchronise nothing.
  template <class T>
  HALO_INLINE LocalTensor<T> AllocTensor(HALO_SITE) {
    return Get<T>(site);
  }
  template <class T>
  HALO_INLINE LocalTensor<T> DeQue(HALO_SITE) {
    return Get<T>(site);
  }
  template <class T>
  HALO_INLINE void EnQue(const LocalTensor<T>&) {}
  template <class T>
  HALO_INLINE void FreeTensor(LocalTensor<T>&) {}

  halo::View halo_view;
};

}  // namespace AscendC

namespace halo {

// What TPipe and TBufPool share: both give out memory.
struct Pool {
  template <class Que>
  HALO_INLINE bool InitBuffer(Que& queue, int64_t buffers, int64_t bytes, HALO_SITE) {
    framework::init_queue(halo_pool, queue.halo_queue, buffers, bytes, site);
    return true;
  }
  template <AscendC::TPosition position>
  HALO_INLINE bool InitBuffer(AscendC::TBuf<position>& buffer, int64_t bytes, HALO_SITE) {
    buffer.halo_view = framework::init_buffer(halo_pool, position, bytes, site);
    return true;
  }
  template <class Part>
  HALO_INLINE bool InitBufPool(Part& part, int64_t bytes, HALO_SITE) {
    part.halo_pool = framework::init_pool(halo_pool, Part::poolPos, bytes, 0, site);
    return true;
  }
  template <class Part, class Shared>
  HALO_INLINE bool InitBufPool(Part& part, int64_t bytes, Shared& shared, HALO_SITE) {
    part.halo_pool = framework::init_pool(halo_pool, Part::poolPos, bytes, shared.halo_pool, site);
    return true;
  }

  uint32_t halo_pool;
};

}  // namespace halo

namespace AscendC {

template <TPosition position, uint32_t buffers = 4>
class TBufPool : public halo::Pool {
 public:
  static constexpr TPosition poolPos = position;
  HALO_INLINE TBufPool() : Pool{~0u} {}
  HALO_INLINE void Reset(HALO_SITE) { halo::framework::reset_pool(halo_pool, site); }
};

class TPipe : public halo::Pool {
 public:
  HALO_INLINE TPipe(HALO_SITE) : Pool{0} { Init(site); }
  HALO_INLINE ~TPipe() { halo::framework::close_pipe(this, true, {}); }
  HALO_INLINE void Init(HALO_SITE) { halo::framework::open_pipe(this, site); }
  HALO_INLINE void Destroy(HALO_SITE) { halo::framework::close_pipe(this, false, site); }
  HALO_INLINE void Reset(HALO_SITE) { halo::framework::reset_pipe(site); }

  template <HardEvent event>
  HALO_INLINE TEventID AllocEventID(HALO_SITE) {
    return halo::framework::event_id(event, true, site);
  }
  template <HardEvent event>
  HALO_INLINE void ReleaseEventID(TEventID id, HALO_SITE) {
    halo::framework::release_event_id(event, id, site);
  }
  template <HardEvent event>
  HALO_INLINE TEventID FetchEventID(HALO_SITE) {
    return FetchEventID(event, site);
  }
  HALO_INLINE TEventID FetchEventID(HardEvent event, HALO_SITE) {
    return halo::framework::event_id(event, false, site);
  }
};

}  // namespace AscendC

HALO_INLINE AscendC::TPipe* GetTPipePtr() {
  return static_cast<AscendC::TPipe*>(halo::framework::live_pipe());
}
