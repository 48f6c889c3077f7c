// Reductions and broadcasts on a tile of kRows rows of kWidth floats. kWidth is a multiple of 512, up to 4096.

constexpr uint32_t kTile = kRows * kWidth;
constexpr uint32_t kStats = (kRows + 7) / 8 * 8;
static_assert(kWidth % 512 == 0 && kWidth <= 4096 && kHeight % kRows == 0, "unsupported sizes");

class Rows {
 public:
  __aicore__ inline explicit Rows(Arena& arena)
      : stats(arena.Low<float>(kStats)),
        spread(arena.Low<float>(kStats * 8)),
        eighths(arena.Low<float>(kTile / 8)),
        partial(arena.Low<float>(kTile / 64)) {}

  // Leaves each row's sum or maximum in `stats`. Block reductions take one cycle a repeat, whole ones seven.
  template <bool isMax>
  __aicore__ inline void Reduce(const LocalTensor<float>& values) {
    Fold<isMax>(eighths, values, kTile / kLanes);
    Fold<isMax>(partial, eighths, kTile / 8 / kLanes);
    constexpr int32_t kLeft = kWidth / 64;
    if constexpr (isMax) {
      WholeReduceMax(stats, partial, kLeft, kRows, 1, 1, kLeft / 8, ReduceOrder::ORDER_ONLY_VALUE);
    } else {
      WholeReduceSum(stats, partial, kLeft, kRows, 1, 1, kLeft / 8);
    }
  }

  // Sets `stats` to top / stats.
  __aicore__ inline void Invert(float top) {
    Duplicate(spread, top, kStats);
    Div(stats, spread, stats, kRows);
  }

  __aicore__ inline void Multiply(const LocalTensor<float>& values) {
    Brcb(spread, stats, kStats / 8, BrcbRepeatParams{1, 8});
    for (uint32_t row = 0; row < kRows; ++row) {
      Mul(values[row * kWidth], values[row * kWidth], spread[row * 8], uint64_t(kLanes), kWidth / kLanes, Broadcast());
    }
  }

  __aicore__ inline void Subtract(const LocalTensor<float>& values) {
    Brcb(spread, stats, kStats / 8, BrcbRepeatParams{1, 8});
    for (uint32_t row = 0; row < kRows; ++row) {
      Sub(values[row * kWidth], values[row * kWidth], spread[row * 8], uint64_t(kLanes), kWidth / kLanes, Broadcast());
    }
  }

  // Divides each row of `values` by the root of its mean square. `squares` is scratch.
  __aicore__ inline void Normalise(const LocalTensor<float>& values, const LocalTensor<float>& squares, float epsilon) {
    Mul(squares, values, values, kTile);
    Reduce<false>(squares);
    Muls(stats, stats, 1.0f / int32_t(kWidth), kRows);
    Adds(stats, stats, epsilon, kRows);
    Sqrt(stats, stats, kRows);
    Invert(1.0f);
    Multiply(values);
  }

  LocalTensor<float> stats;

 private:
  __aicore__ inline static BinaryRepeatParams Broadcast() { return {1, 1, 0, 8, 8, 0}; }

  template <bool isMax>
  __aicore__ inline static void Fold(const LocalTensor<float>& to, const LocalTensor<float>& from, uint32_t repeats) {
    for (uint32_t done = 0; done < repeats; done += 248) {
      int32_t count = repeats - done < 248 ? repeats - done : 248;
      if constexpr (isMax) {
        BlockReduceMax(to[done * 8], from[done * kLanes], count, kLanes, 1, 1, 8);
      } else {
        BlockReduceSum(to[done * 8], from[done * kLanes], count, kLanes, 1, 1, 8);
      }
    }
  }

  LocalTensor<float> spread, eighths, partial;
};

// Loads a row of weights as floats, by way of `staging`.
template <typename T>
__aicore__ inline void LoadWeights(const LocalTensor<float>& weights, const LocalTensor<T>& staging, GM_ADDR from) {
  DataCopy(staging, Global<T>(from), kWidth);
  Order<HardEvent::MTE2_V>(5);
  Cast(weights, staging, RoundMode::CAST_NONE, kWidth);
}
