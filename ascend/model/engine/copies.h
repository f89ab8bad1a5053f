// The copies between GM and UB, and inside UB.
#pragma once
#include "global_memory.h"

namespace ascend_model {

constexpr uint32_t kMostPieces = 4095, kMostPieceBytes = 2097151;

inline int64_t MovedBytes(Pieces pieces) { return pieces.count * RoundUp(pieces.bytes, kTransferBytes); }

// Whether there is anything to copy.
inline bool CheckPieces(Local local, Type type, Pieces pieces) {
    if (pieces.count > kMostPieces) Reject("count-limit", "a copy has %u pieces, and may have %u", pieces.count, kMostPieces);
    if (pieces.bytes > kMostPieceBytes) {
        Reject("count-limit", "a piece has %u bytes, and may have %u", pieces.bytes, kMostPieceBytes);
    }
    if (pieces.bytes % SizeOf(type) != 0) Reject("misaligned", "a piece of %u bytes is not whole elements", pieces.bytes);
    RequireAligned(local);
    totals.asked += int64_t{pieces.count} * pieces.bytes;
    work.bytes += MovedBytes(pieces);
    return pieces.count != 0 && pieces.bytes != 0;
}

Pieces WholeBlocks(uint64_t bytes, int line) {
    currentLine = line;
    if (bytes % kBlockBytes != 0) Reject("misaligned", "DataCopy would round %lu bytes down to whole blocks", bytes);
    return {1, bytes > UINT32_MAX ? UINT32_MAX : uint32_t(bytes), 0, 0};
}

inline void Arrive(Local place, int64_t bytes, bool isKnown) {
    Touch<Access::Write>(kMte2, place, bytes);
    memset(UnknownAt(place.at), isKnown ? 0 : 0xff, bytes);
}

inline void Pad(Local place, int64_t bytes, int64_t size, const Padding& padding) {
    Arrive(place, bytes, padding.hasValue);
    for (int64_t at = 0; at < bytes && padding.hasValue; at += size) memcpy(place.at + at, padding.value, size);
}

void Load(Local to, Global from, Type type, Pieces pieces, Padding padding, int line) {
    Begin(kMte2, line);
    const int64_t size = SizeOf(type), left = padding.left * size, right = padding.right * size;
    if (left > kBlockBytes || right > kBlockBytes) Reject("count-limit", "padding may be 32 bytes on each side");
    if (size == 8 && padding.hasValue && *static_cast<const int64_t*>(padding.value) != 0) {
        Reject("dtype", "an 8-byte type can only be padded with 0");
    }
    if (!CheckPieces(to, type, pieces)) return;
    const int64_t data = left + pieces.bytes, padded = data + right, whole = RoundUp(padded, kBlockBytes);
    for (uint32_t piece = 0; piece < pieces.count; ++piece) {
        TouchGlobal(kMte2, from, pieces.bytes, false);
        Pad(to, left, size, padding);
        Arrive({to.at + left, to.end}, pieces.bytes, true);
        memcpy(to.at + left, from.at, pieces.bytes);
        Pad({to.at + data, to.end}, right, size, padding);
        Arrive({to.at + padded, to.end}, whole - padded, false);
        from.at += int64_t{pieces.bytes} + pieces.sourceGap;
        to.at += whole + pieces.destinationGap * kBlockBytes;
    }
    totals.loaded += MovedBytes(pieces);
}

void Store(Global to, Local from, Type type, Pieces pieces, int line) {
    Begin(kMte3, line);
    if (!CheckPieces(from, type, pieces)) return;
    for (uint32_t piece = 0; piece < pieces.count; ++piece) {
        Touch<Access::Read>(kMte3, from, pieces.bytes);
        RequireKnown(kMte3, from.at, pieces.bytes);
        TouchGlobal(kMte3, to, pieces.bytes, true);
        memcpy(to.at, from.at, pieces.bytes);
        from.at += RoundUp(pieces.bytes, kBlockBytes) + pieces.sourceGap * kBlockBytes;
        to.at += int64_t{pieces.bytes} + pieces.destinationGap;
    }
    totals.stored += MovedBytes(pieces);
}

}  // namespace ascend_model
