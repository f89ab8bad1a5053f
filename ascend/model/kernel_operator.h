// A strict model of the part of AscendC that tilex emits, for the 910B's vector cores.
//
// Calls have the vendor's parameters, and then the caller's line. A dtype that the chip lacks does
// not compile. What is not declared here is not modelled.
#pragma once
#include "scalars.h"

#define __global__
#define __vector__
#define __aicore__
#define __gm__
#define __ubuf__
#define GM_ADDR uint8_t*
#define MODEL_LINE int line = __builtin_LINE()

// There is no barrier for the scalar pipe.
enum pipe_t { PIPE_V = ascend_model::kV, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };

namespace ascend_model {

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
template <class T, class... Set> constexpr bool kIn = (kSame<T, Set> || ...);
template <class T> constexpr bool kIsFloat = kIn<T, half, Float>;
template <class T> constexpr bool kIsNumber = kIn<T, half, Float, int16_t, int32_t>;
template <class T> constexpr bool kIsBits = kIn<T, int16_t, uint16_t>;
template <class T> constexpr bool kIsShiftable = kIn<T, int16_t, uint16_t, int32_t, uint32_t>;
template <class T> constexpr bool kIsMovable = kIsFloat<T> || kIsShiftable<T> || kSame<T, bfloat16_t>;
template <class S, class T> constexpr bool kIsScalarOf = kSame<S, T> || (kSame<S, float> && kSame<T, Float>);

template <class T> struct Described;
#define MODEL_TYPE(T, name) \
    template <> struct Described<T> { static constexpr Type type = Type::name; };
MODEL_TYPE(int8_t, I8)
MODEL_TYPE(uint8_t, U8)
MODEL_TYPE(int16_t, I16)
MODEL_TYPE(uint16_t, U16)
MODEL_TYPE(int32_t, I32)
MODEL_TYPE(uint32_t, U32)
MODEL_TYPE(int64_t, I64)
MODEL_TYPE(half, F16)
MODEL_TYPE(bfloat16_t, BF16)
MODEL_TYPE(Float, F32)
template <class T> constexpr Type kType = Described<T>::type;

}  // namespace ascend_model

namespace AscendC {
namespace model = ascend_model;

inline int64_t GetBlockIdx() { return model::BlockIndex(); }
inline int64_t GetBlockNum() { return model::BlockCount(); }

// Tensors and buffers

template <class T> struct GlobalTensor {
    model::Global place = {};

    void SetGlobalBuffer(T* pointer, uint64_t elements = UINT64_MAX / sizeof(T)) {
        uint8_t* at = reinterpret_cast<uint8_t*>(pointer);
        place = {at, at, elements * sizeof(T)};
    }
    MODEL_UNWATCHED GlobalTensor operator[](uint64_t offset) const {
        return {{place.at + offset * sizeof(T), place.origin, place.bytes}};
    }
    MODEL_UNWATCHED T GetValue(uint64_t offset, MODEL_LINE) const {
        T value;
        model::ScalarGlobal((*this)[offset].place, &value, sizeof(T), false, line);
        return value;
    }
    void SetValue(uint64_t offset, T value, MODEL_LINE) {
        model::ScalarGlobal((*this)[offset].place, &value, sizeof(T), true, line);
    }
};

template <class T> struct LocalTensor {
    model::Local place = {};

    MODEL_UNWATCHED LocalTensor operator[](uint32_t offset) const {
        return {{place.at + offset * sizeof(T), place.end}};
    }
    T GetValue(uint32_t offset, MODEL_LINE) const {
        T value;
        model::ScalarLocal((*this)[offset].place, &value, sizeof(T), false, line);
        return value;
    }
    void SetValue(uint32_t offset, T value, MODEL_LINE) const {
        model::ScalarLocal((*this)[offset].place, &value, sizeof(T), true, line);
    }
    template <class U> LocalTensor<U> ReinterpretCast() const { return {place}; }
    uint64_t GetPhyAddr() const { return reinterpret_cast<uint64_t>(place.at); }
};

enum class TPosition { VECIN, VECOUT, VECCALC };

template <TPosition position> struct TBuf {
    model::Local place = {};

    template <class T> LocalTensor<T> Get() { return {place}; }
};

// Synchronisation. An event's number is four times the pipe that sets it plus the pipe that waits.

enum class HardEvent {
    S_V = 1, S_MTE2, S_MTE3,
    V_S = 4, V_MTE2 = 6, V_MTE3,
    MTE2_S = 8, MTE2_V, MTE2_MTE3 = 11,
    MTE3_S = 12, MTE3_V, MTE3_MTE2,
};
#define MODEL_PIPES(event) model::Pipe(int(event) / 4), model::Pipe(int(event) % 4)
using TEventID = int8_t;

template <HardEvent event> void SetFlag(int32_t id, MODEL_LINE) { model::Set(MODEL_PIPES(event), id, line); }
template <HardEvent event> void WaitFlag(int32_t id, MODEL_LINE) { model::Wait(MODEL_PIPES(event), id, line); }
template <pipe_t pipe> void PipeBarrier(MODEL_LINE) { model::Barrier(model::Pipe(pipe), line); }

struct TPipe {
    static inline TPipe* live = nullptr;

    TPipe() { model::OpenPipe(), live = this; }
    TPipe(const TPipe&) = delete;
    ~TPipe() { model::ClosePipe(), live = nullptr; }

    template <TPosition position> bool InitBuffer(TBuf<position>& buffer, uint32_t bytes, MODEL_LINE) {
        buffer.place = model::Allocate(bytes, line);
        return true;
    }
    TEventID FetchEventID(HardEvent event, MODEL_LINE) { return model::FreeEvent(MODEL_PIPES(event), false, line); }
    template <HardEvent event> TEventID AllocEventID(MODEL_LINE) { return model::FreeEvent(MODEL_PIPES(event), true, line); }
    template <HardEvent event> void ReleaseEventID(TEventID id) { model::ReleaseEvent(MODEL_PIPES(event), id); }
};

inline TPipe* GetTPipePtr() { return TPipe::live; }

// Copies

#define MODEL_LOCAL const LocalTensor<T>&
#define MODEL_GLOBAL const GlobalTensor<T>&

struct DataCopyExtParams {
    uint16_t blockCount = 1;
    uint32_t blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;

    DataCopyExtParams() {}
    DataCopyExtParams(uint16_t count, uint32_t bytes, uint32_t sourceGap, uint32_t destinationGap, uint32_t reserved)
        : blockCount(count), blockLen(bytes), srcStride(sourceGap), dstStride(destinationGap), rsv(reserved) {}
};

template <class T> struct DataCopyPadExtParams {
    bool isPad = false;
    uint8_t leftPadding = 0, rightPadding = 0;
    T paddingValue = T();

    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool hasValue, uint8_t left, uint8_t right, T value)
        : isPad(hasValue), leftPadding(left), rightPadding(right), paddingValue(value) {}
};

template <class T>
void DataCopyPad(MODEL_LOCAL dst, MODEL_GLOBAL src, const DataCopyExtParams& p, const DataCopyPadExtParams<T>& pad, MODEL_LINE) {
    model::Load(dst.place, src.place, model::kType<T>, {p.blockCount, p.blockLen, p.srcStride, p.dstStride},
                {pad.isPad, pad.leftPadding, pad.rightPadding, &pad.paddingValue}, line);
}
template <class T> void DataCopyPad(MODEL_GLOBAL dst, MODEL_LOCAL src, const DataCopyExtParams& p, MODEL_LINE) {
    model::Store(dst.place, src.place, model::kType<T>, {p.blockCount, p.blockLen, p.srcStride, p.dstStride}, line);
}
template <class T> void DataCopy(MODEL_LOCAL dst, MODEL_GLOBAL src, uint32_t count, MODEL_LINE) {
    model::Load(dst.place, src.place, model::kType<T>, model::WholeBlocks(count * sizeof(T), line), {}, line);
}
template <class T> void DataCopy(MODEL_GLOBAL dst, MODEL_LOCAL src, uint32_t count, MODEL_LINE) {
    model::Store(dst.place, src.place, model::kType<T>, model::WholeBlocks(count * sizeof(T), line), line);
}
template <class T> void DataCopy(MODEL_LOCAL dst, MODEL_LOCAL src, uint32_t count, MODEL_LINE) {
    model::Move(dst.place, src.place, count * sizeof(T), line);
}

// Vector instructions

#define MODEL_TAKES(name, condition) static_assert(condition, #name " does not take this dtype on the 910B")
#define MODEL_SCALAR(name) \
    static_assert(model::kIsScalarOf<S, T>, "the scalar of " #name " must have exactly the tensor's type")

// The chip's fields are narrow. These are wide, so that the engine sees what one would truncate.
struct BinaryRepeatParams {
    int64_t blockStrides[3], repeatStrides[3];

    BinaryRepeatParams(int64_t dstBlock, int64_t aBlock, int64_t bBlock, int64_t dstRepeat, int64_t aRepeat, int64_t bRepeat)
        : blockStrides{dstBlock, aBlock, bBlock}, repeatStrides{dstRepeat, aRepeat, bRepeat} {}
    model::Strided Of(int operand, model::Local place) const { return {place, blockStrides[operand], repeatStrides[operand]}; }
};

struct BrcbRepeatParams {
    int64_t blockStride, repeatStride;

    BrcbRepeatParams(int64_t block, int64_t repeat) : blockStride(block), repeatStride(repeat) {}
};

#define MODEL_BINARY(name, takes)                                                                             \
    template <class T> void name(MODEL_LOCAL dst, MODEL_LOCAL a, MODEL_LOCAL b, const int32_t& count, MODEL_LINE) { \
        MODEL_TAKES(name, model::takes<T>);                                                                   \
        model::Binary(model::Operation::name, model::kType<T>, dst.place, a.place, b.place, count, line);     \
    }                                                                                                         \
    template <class T>                                                                                        \
    void name(MODEL_LOCAL dst, MODEL_LOCAL a, MODEL_LOCAL b, model::Mask mask, int64_t repeats, const BinaryRepeatParams& p, MODEL_LINE) { \
        MODEL_TAKES(name, model::takes<T> && sizeof(T) == 4);                                                 \
        model::Repeated(model::Operation::name, model::kType<T>, p.Of(0, dst.place), p.Of(1, a.place), p.Of(2, b.place), mask, repeats, line); \
    }
MODEL_BINARY(Add, kIsNumber)
MODEL_BINARY(Sub, kIsNumber)
MODEL_BINARY(Mul, kIsNumber)
MODEL_BINARY(Div, kIsFloat)
MODEL_BINARY(Max, kIsNumber)
MODEL_BINARY(Min, kIsNumber)
MODEL_BINARY(And, kIsBits)
MODEL_BINARY(Or, kIsBits)

#define MODEL_UNARY(name, takes)                                                                              \
    template <class T> void name(MODEL_LOCAL dst, MODEL_LOCAL src, const int32_t& count, MODEL_LINE) {        \
        MODEL_TAKES(name, model::takes<T>);                                                                   \
        model::Unary(model::Operation::name, model::kType<T>, dst.place, src.place, count, line);             \
    }
MODEL_UNARY(Not, kIsBits)
MODEL_UNARY(Abs, kIsFloat)
MODEL_UNARY(Sqrt, kIsFloat)
MODEL_UNARY(Exp, kIsFloat)
MODEL_UNARY(Ln, kIsFloat)
// The chip has these two, but they are only estimates.
template <class T> void Rsqrt(MODEL_LOCAL, MODEL_LOCAL, const int32_t&) = delete;
template <class T> void Reciprocal(MODEL_LOCAL, MODEL_LOCAL, const int32_t&) = delete;

#define MODEL_WITH_SCALAR(name, operation, takes)                                                             \
    template <class T, class S> void name(MODEL_LOCAL dst, MODEL_LOCAL a, const S& b, const int32_t& count, MODEL_LINE) { \
        MODEL_TAKES(name, model::takes<T>);                                                                   \
        MODEL_SCALAR(name);                                                                                   \
        model::WithScalar(model::Operation::operation, model::kType<T>, dst.place, a.place, &b, count, line); \
    }
MODEL_WITH_SCALAR(Adds, Add, kIsNumber)
MODEL_WITH_SCALAR(Muls, Mul, kIsNumber)
MODEL_WITH_SCALAR(Maxs, Max, kIsNumber)
MODEL_WITH_SCALAR(Mins, Min, kIsNumber)
MODEL_WITH_SCALAR(ShiftRight, ShiftRight, kIsShiftable)

template <class T, class S> void Duplicate(MODEL_LOCAL dst, const S& value, const int32_t& count, MODEL_LINE) {
    MODEL_TAKES(Duplicate, model::kIsMovable<T>);
    MODEL_SCALAR(Duplicate);
    model::Fill(model::kType<T>, dst.place, &value, count, line);
}

template <class T, class S> void CreateVecIndex(LocalTensor<T> dst, const S& first, uint32_t count, MODEL_LINE) {
    MODEL_TAKES(CreateVecIndex, model::kIsNumber<T>);
    MODEL_SCALAR(CreateVecIndex);
    model::Count(model::kType<T>, dst.place, &first, count, line);
}

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC };

template <class T, class U>
void Cast(MODEL_LOCAL dst, const LocalTensor<U>& src, const RoundMode& mode, uint32_t count, MODEL_LINE) {
    model::Convert(model::kType<T>, dst.place, model::kType<U>, src.place, model::Rounding(mode), count, line);
}

template <class T>
void Gather(MODEL_LOCAL dst, MODEL_LOCAL src, const LocalTensor<uint32_t>& offsets, uint32_t base, uint32_t count, MODEL_LINE) {
    MODEL_TAKES(Gather, model::kIsMovable<T>);
    model::Pick(model::kType<T>, dst.place, src.place, offsets.place, base, count, line);
}

struct GatherMaskParams {
    int64_t blockStride, repeats, repeatStride;

    GatherMaskParams(int64_t block, int64_t times, int64_t repeat, int64_t) : blockStride(block), repeats(times), repeatStride(repeat) {}
};

// Only the fixed patterns are modelled, with a count for each repeat. The count of what was kept is not.
template <class T>
void GatherMask(MODEL_LOCAL dst, MODEL_LOCAL src, uint8_t pattern, bool hasCount, uint32_t count, const GatherMaskParams& p, uint64_t&, MODEL_LINE) {
    MODEL_TAKES(GatherMask, model::kIsMovable<T>);
    model::Compact(model::kType<T>, dst.place, {src.place, p.blockStride, p.repeatStride}, pattern, hasCount ? count : 0, p.repeats, line);
}

enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_TENSOR_SCALAR_MODE = 1, VSEL_TENSOR_TENSOR_MODE };

template <class T>
void Compare(const LocalTensor<uint8_t>& mask, MODEL_LOCAL a, MODEL_LOCAL b, CMPMODE mode, uint32_t count, MODEL_LINE) {
    MODEL_TAKES(Compare, (model::kIsFloat<T> || model::kSame<T, int32_t>));
    model::Test(model::kType<T>, mask.place, a.place, b.place, nullptr, model::Comparison(mode), count, line);
}

template <class T, class S>
void CompareScalar(const LocalTensor<uint8_t>& mask, MODEL_LOCAL a, const S& b, CMPMODE mode, uint32_t count, MODEL_LINE) {
    MODEL_TAKES(CompareScalar, (model::kIsFloat<T> || model::kSame<T, int32_t>));
    MODEL_SCALAR(CompareScalar);
    model::Test(model::kType<T>, mask.place, a.place, {}, &b, model::Comparison(mode), count, line);
}

template <class T>
void Select(MODEL_LOCAL dst, const LocalTensor<uint8_t>& mask, MODEL_LOCAL a, MODEL_LOCAL b, SELMODE, uint32_t count, MODEL_LINE) {
    MODEL_TAKES(Select, model::kIsFloat<T>);
    model::Choose(model::kType<T>, dst.place, mask.place, a.place, b.place, nullptr, count, line);
}

template <class T, class S>
void Select(MODEL_LOCAL dst, const LocalTensor<uint8_t>& mask, MODEL_LOCAL a, const S& b, SELMODE, uint32_t count, MODEL_LINE) {
    MODEL_TAKES(Select, model::kIsFloat<T>);
    MODEL_SCALAR(Select);
    model::Choose(model::kType<T>, dst.place, mask.place, a.place, {}, &b, count, line);
}

template <class T> void Brcb(MODEL_LOCAL dst, MODEL_LOCAL src, int64_t repeats, const BrcbRepeatParams& p, MODEL_LINE) {
    MODEL_TAKES(Brcb, model::kIsMovable<T> && sizeof(T) == 4);
    model::Spread({dst.place, p.blockStride, p.repeatStride}, src.place, repeats, line);
}

#define MODEL_BLOCK_REDUCE(name, operation)                                                                   \
    template <class T>                                                                                        \
    void name(MODEL_LOCAL dst, MODEL_LOCAL src, int64_t repeats, model::Mask mask, int64_t dstRepeat, int64_t srcBlock, int64_t srcRepeat, MODEL_LINE) { \
        MODEL_TAKES(name, (model::kSame<T, model::Float>));                                                   \
        model::ReduceBlocks(model::Operation::operation, {dst.place, 1, dstRepeat}, {src.place, srcBlock, srcRepeat}, mask, repeats, line); \
    }
MODEL_BLOCK_REDUCE(BlockReduceSum, Add)
MODEL_BLOCK_REDUCE(BlockReduceMax, Max)
MODEL_BLOCK_REDUCE(BlockReduceMin, Min)

}  // namespace AscendC

#define float ascend_model::Float
