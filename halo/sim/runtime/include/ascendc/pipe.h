// TPipe, and the queues and buffers that it hands memory to.
#pragma once

#include "tensor.h"

namespace halo {

// What a pool of the kernel's own keeps about the buffers that it is giving to one queue.
struct BufferHandle {
  uint32_t count, first;
};

// Calls `give` with the next free address of the pool moved to `address`.
template <class Pool, class Give>
HALO_INLINE void give_at(Pool& pool, uint32_t address, Site site, Give give) {
  const uint32_t next = pool.GetCurAddr(site);
  pool.SetCurAddr(address, site);
  give();
  pool.SetCurAddr(next, site);
}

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

  HALO_INLINE void InitStartBufHandle(halo::BufferHandle* handle, uint8_t count, uint32_t) {
    handle->count = count;
  }
  template <class Pool>
  HALO_CALL void InitBufHandle(Pool* pool, uint32_t index, halo::BufferHandle* handle, uint32_t address,
                               uint32_t bytes, HALO_SITE) {
    if (index == 0) {
      handle->first = address;
      halo::give_at(*pool, address, site, [&] {
        halo::framework::init_queue(pool->halo_pool, halo_queue, handle->count, bytes, site);
      });
    } else if (address != handle->first + index * bytes) {
      halo::debug::not_modelled("a queue whose buffers do not lie end to end", site);
    }
  }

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

  HALO_INLINE void InitStartBufHandle(halo::BufferHandle*, uint8_t, uint32_t) {}
  template <class Pool>
  HALO_CALL void InitBufHandle(Pool* pool, uint32_t, halo::BufferHandle*, uint32_t address, uint32_t bytes,
                               HALO_SITE) {
    halo::give_at(*pool, address, site,
                  [&] { halo_view = halo::framework::init_buffer(pool->halo_pool, position, bytes, site); });
  }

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

using TBufHandle = halo::BufferHandle*;

// Makes a pool of the class in whose body it stands. That class brings its own InitBuffer.
// clang-format off
#define EXTERN_IMPL_BUFPOOL(Class, position, buffers)                                                        \
 public:                                                                                                     \
  static constexpr ::AscendC::TPosition poolPos = position;                                                  \
  uint32_t halo_pool = ~0u, halo_count = 0;                                                                  \
  ::halo::BufferHandle halo_handles[buffers];                                                                \
  void Init() { halo_count = 0; }                                                                            \
  void Reset(HALO_SITE) { Init(), ::halo::framework::reset_pool(halo_pool, site); }                          \
  ::AscendC::TBufHandle GetBufHandle(uint8_t index) { return halo_handles + index; }                         \
  uint32_t GetCurBufSize() { return halo_count; }                                                            \
  void SetCurBufSize(uint32_t count) { halo_count = count; }                                                 \
  uint32_t GetCurAddr(HALO_SITE) { return ::halo::framework::next_free(halo_pool, position, site); }         \
  void SetCurAddr(uint32_t next, HALO_SITE) { ::halo::framework::next_free(halo_pool, position, site) = next; }
// clang-format on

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

  // The spill buffer, which on A2 is in GM. `size` is a count of elements, or DataCopyParams.
  template <class T>
  HALO_INLINE void InitSpmBuffer(const GlobalTensor<T>& workspace, int32_t) {
    spill_ = workspace.halo_pointer.address;
  }
  template <class T, class Size = DataCopyParams>
  HALO_CALL void WriteSpmBuffer(const LocalTensor<T>& src, Size size, int32_t offset = 0, HALO_SITE) {
    halo::sync::order("WriteSpmBuffer", PIPE_V, PIPE_MTE3, site);
    halo::sync::order("WriteSpmBuffer", PIPE_MTE2, PIPE_MTE3, site);
    const DataCopyParams p = spilled(src, size);
    halo::copy::out({spill_ + offset * sizeof(T), halo::kType<T>}, src.halo_view, &p, -1, site);
    halo::sync::order("WriteSpmBuffer", PIPE_MTE3, PIPE_MTE2, site);
    if (std::is_integral_v<Size>) halo::sync::order("WriteSpmBuffer", PIPE_MTE3, PIPE_V, site);
  }
  template <class T, class Size = DataCopyParams>
  HALO_CALL void ReadSpmBuffer(const LocalTensor<T>& dst, Size size, int32_t offset = 0, HALO_SITE) {
    halo::sync::order("ReadSpmBuffer", PIPE_V, PIPE_MTE2, site);
    const DataCopyParams p = spilled(dst, size);
    halo::copy::in(dst.halo_view, {spill_ + offset * sizeof(T), halo::kType<T>}, &p, -1, site);
    halo::sync::order("ReadSpmBuffer", PIPE_MTE2, PIPE_V, site);
    halo::sync::order("ReadSpmBuffer", PIPE_MTE2, PIPE_MTE3, site);
  }

 private:
  template <class T, class Size>
  HALO_INLINE static DataCopyParams spilled(const LocalTensor<T>& tensor, Size size) {
    if constexpr (std::is_integral_v<Size>) {
      return DataCopyParams(1, (size ? size : GetShapeSize(tensor.GetShapeInfo())) * sizeof(T) / 32, 0, 0);
    } else {
      return size;
    }
  }

  uint64_t spill_ = 0;
};

// All of UB that the TPipe has not given out, but for the 128 bytes that the vendor keeps for messages.
template <class T, TPosition position>
HALO_CALL bool PopStackBuffer(LocalTensor<T>& rest, HALO_SITE) {
  const int64_t first = halo::framework::next_free(0, position, site);
  rest = LocalTensor<T>(halo::framework::place_tensor(position, first, TOTAL_UB_SIZE - 128 - first, site));
  return true;
}

}  // namespace AscendC

HALO_INLINE AscendC::TPipe* GetTPipePtr() {
  return static_cast<AscendC::TPipe*>(halo::framework::live_pipe());
}
