// The vector instructions that take a count.
#pragma once
#include "copies.h"
#include "numbers.h"

namespace ascend_model {

// The cycles of one repeat, from the vendor's peak rates: 64 floats a cycle, or 32, or 5 for Gather.
inline double CyclesOf(Operation operation) {
    const bool isSlow = operation == Operation::Div || operation >= Operation::Sqrt;
    return isSlow ? 2 : 1;
}
constexpr double kGatherCycles = 64.0 / 5;

// For `count` lanes of `size` bytes.
inline void BeginVector(int64_t count, int64_t size, double cycles, int line) {
    Begin(kV, line);
    if (count < 0) Reject("count-limit", "a count of %ld is negative", count);
    totals.vectorCycles += int64_t(ceil(RoundUp(count * size, kRepeatBytes) / kRepeatBytes * cycles));
}

inline bool IsUnknown(const uint8_t* base, int64_t size, int64_t lane) {
    const uint8_t* bits = UnknownAt(base);
    switch (size) {
        case 1: return bits[lane] != 0;
        case 2: return Lane<uint16_t>(bits, lane) != 0;
        case 4: return Lane<uint32_t>(bits, lane) != 0;
        default: return Lane<uint64_t>(bits, lane) != 0;
    }
}

inline void SetUnknown(Type type, uint8_t* base, int64_t lane, bool isUnknown) {
    SetInteger(type, UnknownAt(base), lane, -int64_t{isUnknown});
}

template <Access kAccess> void Operand(Local place, int64_t bytes) {
    RequireAligned(place);
    Touch<kAccess>(kV, place, bytes);
}

inline void RequireApart(Local to, int64_t toBytes, Local from, int64_t fromBytes) {
    if (to.at < from.at + fromBytes && from.at < to.at + toBytes) {
        Reject("overlap", "an instruction's result overlaps an operand that it may not");
    }
}

// A source that the result may replace exactly, but not overlap otherwise.
inline void Source(Local from, int64_t fromBytes, Local to, int64_t toBytes) {
    // This read will hide an earlier one, which the write may race with.
    if (from.at == to.at) Operand<Access::Probe>(to, toBytes);
    Operand<Access::Read>(from, fromBytes);
    if (from.at != to.at || fromBytes != toBytes) RequireApart(to, toBytes, from, fromBytes);
}

// `b` is a scalar if `step` is 0.
inline void ComputeLanes(Operation operation, Type type, uint8_t* to, const uint8_t* a, const void* b, int64_t step, int64_t count) {
    const int64_t size = SizeOf(type);
    const uint8_t* other = step == 0 ? a : static_cast<const uint8_t*>(b);
    if (operation == Operation::And || operation == Operation::Or || operation == Operation::Not) {
        // A mask has a bit for each lane.
        ApplyToIntegers<uint8_t>(Operation::Or, UnknownAt(to), UnknownAt(a), UnknownAt(other), 1, count * size);
    } else {
        for (int64_t lane = 0; lane < count; ++lane) {
            SetUnknown(type, to, lane, IsUnknown(a, size, lane) || IsUnknown(other, size, lane));
        }
    }
    switch (type) {
        case Type::I16: return ApplyToIntegers<int16_t>(operation, to, a, b, step, count);
        case Type::U16: return ApplyToIntegers<uint16_t>(operation, to, a, b, step, count);
        case Type::I32: return ApplyToIntegers<int32_t>(operation, to, a, b, step, count);
        case Type::U32: return ApplyToIntegers<uint32_t>(operation, to, a, b, step, count);
        default: break;
    }
    for (int64_t lane = 0; lane < count; ++lane) {
        const float first = FloatAt(type, a, lane);
        const bool isUnary = operation >= Operation::Abs;
        SetFloat(type, to, lane, isUnary ? Apply(operation, first) : Apply(operation, first, FloatAt(type, b, lane * step)));
    }
}

inline void Compute(Operation operation, Type type, Local to, Local a, const void* b, int64_t step, int64_t count) {
    Source(a, count * SizeOf(type), to, count * SizeOf(type));
    Operand<Access::Write>(to, count * SizeOf(type));
    ComputeLanes(operation, type, to.at, a.at, b, step, count);
}

void Binary(Operation operation, Type type, Local to, Local a, Local b, int64_t count, int line) {
    BeginVector(count, SizeOf(type), CyclesOf(operation), line);
    Source(b, count * SizeOf(type), to, count * SizeOf(type));
    Compute(operation, type, to, a, b.at, 1, count);
}

void Unary(Operation operation, Type type, Local to, Local from, int64_t count, int line) {
    BeginVector(count, SizeOf(type), CyclesOf(operation), line);
    Compute(operation, type, to, from, from.at, 1, count);
}

void WithScalar(Operation operation, Type type, Local to, Local a, const void* b, int64_t count, int line) {
    BeginVector(count, SizeOf(type), 1, line);
    if (operation == Operation::ShiftRight && uint64_t(IntegerAt(type, b, 0)) > uint64_t(8 * SizeOf(type))) {
        Reject("count-limit", "a shift must be from 0 to the type's width");
    }
    Compute(operation, type, to, a, b, 0, count);
}

void Move(Local to, Local from, uint64_t bytes, int line) {
    BeginVector(WholeBlocks(bytes, line).bytes, 1, 1, line);
    Operand<Access::Read>(from, bytes);
    RequireApart(to, bytes, from, bytes);
    Operand<Access::Write>(to, bytes);
    memcpy(to.at, from.at, bytes);
    memcpy(UnknownAt(to.at), UnknownAt(from.at), bytes);
}

inline void CopyLane(Type type, void* to, int64_t toLane, const void* from, int64_t fromLane) {
    if (SizeOf(type) == 2) Lane<uint16_t>(to, toLane) = Lane<uint16_t>(from, fromLane);
    else Lane<uint32_t>(to, toLane) = Lane<uint32_t>(from, fromLane);
}

void Fill(Type type, Local to, const void* value, int64_t count, int line) {
    BeginVector(count, SizeOf(type), 1, line);
    Operand<Access::Write>(to, count * SizeOf(type));
    for (int64_t lane = 0; lane < count; ++lane) CopyLane(type, to.at, lane, value, 0);
    memset(UnknownAt(to.at), 0, count * SizeOf(type));
}

// The chip has more pairs and modes than these. A narrower float is only modelled to nearest even.
inline bool IsCastModelled(Type to, Type from, Rounding rounding) {
    const bool isPlain = rounding == Rounding::None, isNearest = rounding == Rounding::Nearest;
    switch (from) {
        case Type::F32:
            if (to == Type::F16) return isPlain || isNearest;
            if (to == Type::BF16) return isNearest;
            return !isPlain && (to == Type::I16 || to == Type::I32 || to == Type::I64 || to == Type::F32);
        case Type::F16:
            if (to == Type::I8 || to == Type::U8) return isPlain || isNearest;
            [[fallthrough]];
        case Type::BF16: return to == Type::F32 ? isPlain : to == Type::I32 && !isPlain;
        case Type::I8:
        case Type::U8: return to == Type::F16 && isPlain;
        case Type::I32: return to == Type::F32 ? isPlain || isNearest : isPlain && (to == Type::I16 || to == Type::I64);
        case Type::I64: return to == Type::I32 ? isPlain : to == Type::F32 && isNearest;
        default: return false;
    }
}

// Integers saturate.
inline void ConvertLane(Type toType, uint8_t* to, Type fromType, const uint8_t* from, Rounding rounding, int64_t lane) {
    const int64_t most = toType == Type::U8 ? 255 : INT64_MAX >> (64 - 8 * SizeOf(toType));
    const int64_t least = toType == Type::U8 ? 0 : -most - 1;
    if (!IsFloat(fromType)) {
        const int64_t value = IntegerAt(fromType, from, lane);
        if (IsFloat(toType)) return SetFloat(toType, to, lane, float(value));
        return SetInteger(toType, to, lane, value > most ? most : value < least ? least : value);
    }
    const float value = FloatAt(fromType, from, lane);
    if (IsFloat(toType) && toType != fromType) return SetFloat(toType, to, lane, value);
    const float whole = RoundToWhole(rounding, value);
    // Rounding a float to a float turns -0 into 0.
    if (IsFloat(toType)) return SetFloat(toType, to, lane, whole + 0.0f);
    SetInteger(toType, to, lane, whole != whole ? 0 : whole >= double(most) ? most : whole <= double(least) ? least : int64_t(whole));
}

void Convert(Type toType, Local to, Type fromType, Local from, Rounding rounding, int64_t count, int line) {
    const int64_t toSize = SizeOf(toType), fromSize = SizeOf(fromType);
    BeginVector(count, toSize > fromSize ? toSize : fromSize, 1, line);
    if (!IsCastModelled(toType, fromType, rounding)) Reject("dtype", "Cast has no such pair of dtypes and rounding mode");
    Source(from, count * fromSize, to, count * toSize);
    Operand<Access::Write>(to, count * toSize);
    for (int64_t lane = 0; lane < count; ++lane) {
        SetUnknown(toType, to.at, lane, IsUnknown(from.at, fromSize, lane));
        ConvertLane(toType, to.at, fromType, from.at, rounding, lane);
    }
}

// The scalar pipe writes the first block, by way of float.
void Count(Type type, Local to, const void* first, int64_t count, int line) {
    BeginVector(count, SizeOf(type), 1, line);
    const double start = IsFloat(type) ? FloatAt(type, first, 0) : double(IntegerAt(type, first, 0));
    if (fabs(start) + count > 0x1p24) Reject("count-limit", "CreateVecIndex is wrong above 2^24");
    const int64_t bytes = count * SizeOf(type);
    RequireFreeFlag(kS, kV, "CreateVecIndex");
    Touch<Access::Probe>(kS, to, bytes < kBlockBytes ? bytes : kBlockBytes);
    Operand<Access::Write>(to, bytes);
    memset(UnknownAt(to.at), 0, bytes);
    for (int64_t lane = 0; lane < count; ++lane) {
        if (IsFloat(type)) SetFloat(type, to.at, lane, float(start + lane));
        else SetInteger(type, to.at, lane, int64_t(start) + lane);
    }
}

void Pick(Type type, Local to, Local from, Local offsets, uint32_t base, int64_t count, int line) {
    BeginVector(count, 4, kGatherCycles, line);
    const int64_t size = SizeOf(type), lanes = kRepeatBytes / size, room = from.end - from.at;
    // The library keeps the number of whole repeats in a byte.
    if (count / lanes > UINT8_MAX) Reject("count-limit", "Gather takes %ld elements, not %ld", 256 * lanes - 1, count);
    const int64_t wanted = kRepeatBytes + kBlockBytes * ((count + lanes - 1) / lanes - 1);
    if (room < wanted) Reject("ub-overflow", "the vendor's checks want a Gather source of %ld bytes, not %ld", wanted, room);
    RequireAligned(from);
    Operand<Access::Read>(offsets, count * 4);
    RequireKnown(kV, offsets.at, count * 4);
    RequireApart(to, count * size, from, room);
    RequireApart(to, count * size, offsets, count * 4);
    Operand<Access::Write>(to, count * size);
    for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t offset = int64_t{base} + Lane<uint32_t>(offsets.at, lane), at = from.at - ub.data + offset;
        if (offset + size > room) Reject("gather-range", "offset %ld is outside a source of %ld bytes", offset, room);
        if ((offset & (size - 1)) != 0) Reject("misaligned", "Gather offset %ld is not a whole element", offset);
        TouchBlock<Access::Read>(kV, ub.blocks[at / kBlockBytes], ((1u << size) - 1) << at % kBlockBytes);
        CopyLane(type, to.at, lane, from.at + offset, 0);
        CopyLane(type, UnknownAt(to.at), lane, ub.unknown + at, 0);
    }
}

// Patterns 1 and 2 keep one lane in two, 3 to 6 one in four, and 7 all. A repeat of 256 B takes two cycles.
void Compact(Type type, Local to, Strided from, int64_t pattern, int64_t count, int64_t repeats, int line) {
    const int64_t size = SizeOf(type), bytes = count * size, pitch = from.repeatStride * kBlockBytes;
    BeginVector(repeats * RoundUp(bytes, kRepeatBytes), 1, 2, line);
    if (pattern < 1 || pattern > 7) Reject("count-limit", "GatherMask has patterns 1 to 7, not %ld", pattern);
    if (count < 1 || repeats < 1 || from.blockStride != 1) Reject("count-limit", "GatherMask is modelled for rows that are dense and not empty");
    if (repeats > UINT16_MAX || uint64_t(from.repeatStride) > UINT16_MAX) Reject("count-limit", "GatherMask has 16 bits for repeats and their stride");
    const int64_t step = pattern == 7 ? 1 : pattern <= 2 ? 2 : 4, first = step == 1 ? 0 : pattern + 1 - step;
    const int64_t kept = (count - first + step - 1) / step;
    RequireApart(to, repeats * kept * size, from.place, (repeats - 1) * pitch + bytes);
    Operand<Access::Write>(to, repeats * kept * size);
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
        const Local row = {from.place.at + repeat * pitch, from.place.end};
        Operand<Access::Read>(row, bytes);
        for (int64_t lane = 0; lane < kept; ++lane) {
            CopyLane(type, to.at, repeat * kept + lane, row.at, first + lane * step);
            CopyLane(type, UnknownAt(to.at), repeat * kept + lane, UnknownAt(row.at), first + lane * step);
        }
    }
}

inline bool BitAt(const uint8_t* mask, int64_t lane) { return (mask[lane / 8] >> lane % 8 & 1) != 0; }

void Test(Type type, Local mask, Local a, Local b, const void* scalar, Comparison comparison, int64_t count, int line) {
    const int64_t size = SizeOf(type), bytes = count * size, step = scalar == nullptr;
    BeginVector(count, size, 1, line);
    if (bytes % kRepeatBytes != 0) Reject("misaligned", "Compare would drop all past a multiple of 256 bytes");
    if (type == Type::I32 && comparison != Comparison::Eq) Reject("dtype", "int32 can only be compared with EQ");
    Source(a, bytes, mask, count / 8);
    if (scalar == nullptr) Source(b, bytes, mask, count / 8);
    Operand<Access::Write>(mask, count / 8);
    memset(mask.at, 0, count / 8);
    memset(UnknownAt(mask.at), 0, count / 8);
    const void* second = scalar == nullptr ? b.at : scalar;
    for (int64_t lane = 0; lane < count; ++lane) {
        const bool holds = type == Type::I32 ? Lane<int32_t>(a.at, lane) == Lane<int32_t>(second, lane * step)
                                             : Holds(comparison, FloatAt(type, a.at, lane), FloatAt(type, second, lane * step));
        const bool isUnknown = IsUnknown(a.at, size, lane) || (scalar == nullptr && IsUnknown(b.at, size, lane));
        mask.at[lane / 8] |= uint8_t(holds << lane % 8);
        UnknownAt(mask.at)[lane / 8] |= uint8_t(isUnknown << lane % 8);
    }
}

void Choose(Type type, Local to, Local mask, Local a, Local b, const void* scalar, int64_t count, int line) {
    const int64_t size = SizeOf(type), bytes = count * size;
    BeginVector(count, size, 1, line);
    Source(mask, (count + 7) / 8, to, bytes);
    Source(a, bytes, to, bytes);
    if (scalar == nullptr) Source(b, bytes, to, bytes);
    Operand<Access::Write>(to, bytes);
    for (int64_t lane = 0; lane < count; ++lane) {
        const uint8_t* chosen = BitAt(mask.at, lane) ? a.at : b.at;
        const bool isUnknown = BitAt(UnknownAt(mask.at), lane) || (chosen != nullptr && IsUnknown(chosen, size, lane));
        SetUnknown(type, to.at, lane, isUnknown);
        if (chosen == nullptr) CopyLane(type, to.at, lane, scalar, 0);
        else CopyLane(type, to.at, lane, chosen, lane);
    }
}

}  // namespace ascend_model
