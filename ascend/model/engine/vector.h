// The vector instructions.
#pragma once
#include "copies.h"
#include "numbers.h"

namespace ascend_model {

inline void BeginVector(int64_t count, int line) {
    Begin(kV, line);
    if (count < 0) Reject("count-limit", "a count of %ld is negative", count);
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

inline void Compute(Operation operation, Type type, Local to, Local a, const void* b, int64_t step, int64_t count) {
    Source(a, count * SizeOf(type), to, count * SizeOf(type));
    Operand<Access::Write>(to, count * SizeOf(type));
    switch (type) {
        case Type::I16: return ApplyToIntegers<int16_t>(operation, to.at, a.at, b, step, count);
        case Type::U16: return ApplyToIntegers<uint16_t>(operation, to.at, a.at, b, step, count);
        case Type::I32: return ApplyToIntegers<int32_t>(operation, to.at, a.at, b, step, count);
        case Type::U32: return ApplyToIntegers<uint32_t>(operation, to.at, a.at, b, step, count);
        default: break;
    }
    for (int64_t lane = 0; lane < count; ++lane) {
        SetFloat(type, to.at, lane, Apply(operation, FloatAt(type, a.at, lane), FloatAt(type, b, lane * step)));
    }
}

void Binary(Operation operation, Type type, Local to, Local a, Local b, int64_t count, int line) {
    BeginVector(count, line);
    Source(b, count * SizeOf(type), to, count * SizeOf(type));
    Compute(operation, type, to, a, b.at, 1, count);
}

void WithScalar(Operation operation, Type type, Local to, Local a, const void* b, int64_t count, int line) {
    BeginVector(count, line);
    if (operation == Operation::ShiftRight && uint64_t(IntegerAt(type, b, 0)) > uint64_t(8 * SizeOf(type))) {
        Reject("count-limit", "a shift must be from 0 to the type's width");
    }
    Compute(operation, type, to, a, b, 0, count);
}

void Move(Local to, Local from, uint64_t bytes, int line) {
    BeginVector(WholeBlocks(bytes, line).bytes, line);
    Operand<Access::Read>(from, bytes);
    RequireApart(to, bytes, from, bytes);
    Operand<Access::Write>(to, bytes);
    memcpy(to.at, from.at, bytes);
}

inline void CopyLane(Type type, void* to, int64_t toLane, const void* from, int64_t fromLane) {
    if (SizeOf(type) == 2) Lane<uint16_t>(to, toLane) = Lane<uint16_t>(from, fromLane);
    else Lane<uint32_t>(to, toLane) = Lane<uint32_t>(from, fromLane);
}

void Fill(Type type, Local to, const void* value, int64_t count, int line) {
    BeginVector(count, line);
    Operand<Access::Write>(to, count * SizeOf(type));
    for (int64_t lane = 0; lane < count; ++lane) CopyLane(type, to.at, lane, value, 0);
}

// The chip has more pairs and modes than these. A float result is only modelled to nearest even.
inline bool IsCastModelled(Type to, Type from, Rounding rounding) {
    const bool isPlain = rounding == Rounding::None, isNearest = rounding == Rounding::Nearest;
    switch (from) {
        case Type::F32:
            if (to == Type::F16) return isPlain || isNearest;
            if (to == Type::BF16) return isNearest;
            return !isPlain && (to == Type::I16 || to == Type::I32);
        case Type::F16:
        case Type::BF16: return to == Type::F32 ? isPlain : to == Type::I32 && !isPlain;
        case Type::I32: return to == Type::F32 ? isPlain || isNearest : isPlain && (to == Type::I16 || to == Type::I64);
        case Type::I64: return to == Type::I32 && isPlain;
        default: return false;
    }
}

void Convert(Type toType, Local to, Type fromType, Local from, Rounding rounding, int64_t count, int line) {
    BeginVector(count, line);
    if (!IsCastModelled(toType, fromType, rounding)) Reject("dtype", "Cast has no such pair of dtypes and rounding mode");
    Source(from, count * SizeOf(fromType), to, count * SizeOf(toType));
    Operand<Access::Write>(to, count * SizeOf(toType));
    const int64_t most = INT64_MAX >> (64 - 8 * SizeOf(toType)), least = -most - 1;
    if (IsFloat(toType)) {
        for (int64_t lane = 0; lane < count; ++lane) {
            const float value = IsFloat(fromType) ? FloatAt(fromType, from.at, lane) : float(Lane<int32_t>(from.at, lane));
            SetFloat(toType, to.at, lane, value);
        }
    } else if (IsFloat(fromType)) {
        for (int64_t lane = 0; lane < count; ++lane) {
            const double whole = RoundToWhole(rounding, FloatAt(fromType, from.at, lane));
            SetInteger(toType, to.at, lane, whole != whole ? 0 : int64_t(fmin(fmax(whole, least), most)));
        }
    } else {
        for (int64_t lane = 0; lane < count; ++lane) {
            const int64_t value = IntegerAt(fromType, from.at, lane);
            SetInteger(toType, to.at, lane, value > most ? most : value < least ? least : value);
        }
    }
}

// The scalar pipe writes the first block, by way of float.
void Count(Type type, Local to, const void* first, int64_t count, int line) {
    BeginVector(count, line);
    const double start = IsFloat(type) ? FloatAt(type, first, 0) : double(IntegerAt(type, first, 0));
    if (fabs(start) + count > 0x1p24) Reject("count-limit", "CreateVecIndex is wrong above 2^24");
    const int64_t bytes = count * SizeOf(type);
    RequireFreeFlag(kS, kV, "CreateVecIndex");
    Touch<Access::Probe>(kS, to, bytes < kBlockBytes ? bytes : kBlockBytes);
    Operand<Access::Write>(to, bytes);
    for (int64_t lane = 0; lane < count; ++lane) {
        if (IsFloat(type)) SetFloat(type, to.at, lane, float(start + lane));
        else SetInteger(type, to.at, lane, int64_t(start) + lane);
    }
}

void Pick(Type type, Local to, Local from, Local offsets, uint32_t base, int64_t count, int line) {
    BeginVector(count, line);
    const int64_t size = SizeOf(type), lanes = kRepeatBytes / size, room = from.end - from.at;
    // The library keeps the number of whole repeats in a byte.
    if (count / lanes > UINT8_MAX) Reject("count-limit", "Gather takes %ld elements, not %ld", 256 * lanes - 1, count);
    const int64_t wanted = kRepeatBytes + kBlockBytes * ((count + lanes - 1) / lanes - 1);
    if (room < wanted) Reject("ub-overflow", "the vendor's checks want a Gather source of %ld bytes, not %ld", wanted, room);
    RequireAligned(from);
    Operand<Access::Read>(offsets, count * 4);
    RequireApart(to, count * size, from, room);
    RequireApart(to, count * size, offsets, count * 4);
    Operand<Access::Write>(to, count * size);
    for (int64_t lane = 0; lane < count; ++lane) {
        const int64_t offset = int64_t{base} + Lane<uint32_t>(offsets.at, lane), at = from.at - ub.data + offset;
        if (offset + size > room) Reject("gather-range", "offset %ld is outside a source of %ld bytes", offset, room);
        if ((offset & (size - 1)) != 0) Reject("misaligned", "Gather offset %ld is not a whole element", offset);
        TouchBlock<Access::Read>(kV, ub.blocks[at / kBlockBytes], ((1u << size) - 1) << at % kBlockBytes);
        CopyLane(type, to.at, lane, from.at + offset, 0);
    }
}

void Test(Type type, Local mask, Local a, Local b, Comparison comparison, int64_t count, int line) {
    BeginVector(count, line);
    const int64_t bytes = count * SizeOf(type);
    if (bytes % kRepeatBytes != 0) Reject("misaligned", "Compare would drop all past a multiple of 256 bytes");
    if (type == Type::I32 && comparison != Comparison::Eq) Reject("dtype", "int32 can only be compared with EQ");
    Source(a, bytes, mask, count / 8);
    Source(b, bytes, mask, count / 8);
    Operand<Access::Write>(mask, count / 8);
    memset(mask.at, 0, count / 8);
    for (int64_t lane = 0; lane < count; ++lane) {
        const bool holds = type == Type::I32 ? Lane<int32_t>(a.at, lane) == Lane<int32_t>(b.at, lane)
                                             : Holds(comparison, FloatAt(type, a.at, lane), FloatAt(type, b.at, lane));
        mask.at[lane / 8] |= uint8_t(holds << lane % 8);
    }
}

void Choose(Type type, Local to, Local mask, Local a, Local b, int64_t count, int line) {
    BeginVector(count, line);
    const int64_t bytes = count * SizeOf(type);
    Source(mask, (count + 7) / 8, to, bytes);
    Source(a, bytes, to, bytes);
    Source(b, bytes, to, bytes);
    Operand<Access::Write>(to, bytes);
    for (int64_t lane = 0; lane < count; ++lane) {
        CopyLane(type, to.at, lane, (mask.at[lane / 8] >> lane % 8 & 1) != 0 ? a.at : b.at, lane);
    }
}

inline int64_t ReductionScratchBytes(int64_t size, int64_t count, bool withIndex) {
    const int64_t lanes = kRepeatBytes / size, first = 2 * (count < lanes ? 1 : (count + lanes - 1) / lanes);
    const int64_t second = 2 * ((first + lanes - 1) / lanes), third = 2 * ((second + lanes - 1) / lanes);
    const auto bytes = [&](int64_t elements) { return RoundUp(elements * size, kBlockBytes); };
    return bytes(first) + (withIndex ? bytes(second) + (second > 2 ? bytes(third) : 0) : 0);
}

void Extreme(Operation operation, Type type, Local to, Local from, Local scratch, int64_t count, bool withIndex, int line) {
    BeginVector(count, line);
    const int64_t size = SizeOf(type), scratchBytes = ReductionScratchBytes(size, count, withIndex);
    if (count == 0 || (size == 2 && withIndex && count > 65536)) Reject("count-limit", "a reduction cannot take %ld elements", count);
    RequireFreeFlag(kV, kS, "a reduction");
    RequireFreeFlag(kS, kV, "a reduction");
    RequireFreeFlag(kS, kMte3, "a reduction");
    Operand<Access::Read>(from, count * size);
    RequireApart(scratch, scratchBytes, from, count * size);
    Operand<Access::Spoil>(scratch, scratchBytes);
    RequireAligned(to, 2 * size);
    Touch<Access::Write>(kV, to, 2 * size);

    float best = FloatAt(type, from.at, 0);
    for (int64_t lane = 1; lane < count; ++lane) best = Apply(operation, best, FloatAt(type, from.at, lane));
    int64_t position = 0;
    while (best == best && FloatAt(type, from.at, position) != best) ++position;
    SetFloat(type, to.at, 0, best);
    SetInteger(type, to.at, 1, position);
    // Nothing documents the index of a NaN, or of a tie between zeros.
    if (!withIndex || best != best || best == 0) Touch<Access::Spoil>(kV, {to.at + size, to.end}, size);
}

}  // namespace ascend_model
