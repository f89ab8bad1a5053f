// Element values: the 16-bit floats, and the arithmetic of one lane.
#pragma once
#include "state.h"

namespace ascend_model {

template <class To, class From> inline To Bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

float Widen(Type type, uint16_t bits) {
    if (type == Type::BF16) return Bits<float>(uint32_t{bits} << 16);
    const uint32_t sign = uint32_t(bits & 0x8000) << 16, magnitude = uint32_t(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return Bits<float>(sign | 0x7f800000 | magnitude);
    return Bits<float>(sign | Bits<uint32_t>(Bits<float>(magnitude) * 0x1p112f));
}

// To nearest even. A NaN loses its sign and payload.
uint16_t Narrow(Type type, float value) {
    if (value != value) return 0x7fff;
    const uint32_t bits = Bits<uint32_t>(value);
    if (type == Type::BF16) return uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    const uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (fabsf(value) >= 65520.0f) return uint16_t(sign | 0x7c00);
    if (fabsf(value) < 0x1p-14f) return uint16_t(sign | uint32_t(rintf(fabsf(value) * 0x1p24f)));
    return uint16_t(sign | (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

inline bool IsFloat(Type type) { return type == Type::F32 || type == Type::F16 || type == Type::BF16; }

template <class T> inline T& Lane(const void* base, int64_t lane) {
    return static_cast<T*>(const_cast<void*>(base))[lane];
}

inline float FloatAt(Type type, const void* base, int64_t lane) {
    return type == Type::F32 ? Lane<float>(base, lane) : Widen(type, Lane<uint16_t>(base, lane));
}

inline void SetFloat(Type type, void* base, int64_t lane, float value) {
    if (type == Type::F32) Lane<float>(base, lane) = value;
    else Lane<uint16_t>(base, lane) = Narrow(type, value);
}

inline int64_t IntegerAt(Type type, const void* base, int64_t lane) {
    switch (type) {
        case Type::I8: return Lane<int8_t>(base, lane);
        case Type::U8: return Lane<uint8_t>(base, lane);
        case Type::I16: return Lane<int16_t>(base, lane);
        case Type::U16: return Lane<uint16_t>(base, lane);
        case Type::I32: return Lane<int32_t>(base, lane);
        case Type::U32: return Lane<uint32_t>(base, lane);
        default: return Lane<int64_t>(base, lane);
    }
}

// Wraps.
inline void SetInteger(Type type, void* base, int64_t lane, int64_t value) {
    switch (SizeOf(type)) {
        case 1: Lane<uint8_t>(base, lane) = uint8_t(value); break;
        case 2: Lane<uint16_t>(base, lane) = uint16_t(value); break;
        case 4: Lane<uint32_t>(base, lane) = uint32_t(value); break;
        default: Lane<int64_t>(base, lane) = value;
    }
}

// The chip's vector Div is not correctly rounded: about one quotient in 16 is off by an ulp. Which ones
// is not documented, so a hash of the operands picks them here. An exact quotient is taken to be kept.
inline float Divide(float a, float b) {
    const float quotient = a / b;
    const uint64_t operands = uint64_t{Bits<uint32_t>(a)} << 32 | Bits<uint32_t>(b);
    const uint64_t hash = (operands ^ operands >> 29) * 0x9e3779b97f4a7c15 >> 59;
    if (hash > 1 || double(quotient) * double(b) == double(a)) return quotient;
    const float neighbour = nextafterf(quotient, hash == 0 ? -INFINITY : INFINITY);
    return isnormal(quotient) && isnormal(neighbour) ? neighbour : quotient;
}

float SquareRoot(float value) { return sqrtf(value); }

// The vendor states no bound for Sqrt, Exp or Ln. So half of their inexact results move by up to `ulps`,
// as a hash of the operand picks, and no test can rely on their last bits.
inline float Nudge(float operand, double exact, int ulps) {
    const float rounded = float(exact);
    const uint64_t hash = (uint64_t{Bits<uint32_t>(operand)} + 1) * 0x9e3779b97f4a7c15 >> 61;
    if (hash > 3 || rounded == exact || !isnormal(rounded)) return rounded;
    const int by = (hash % 2 == 0 ? 1 : -1) * (hash < 2 ? 1 : ulps);
    const float moved = Bits<float>(Bits<int32_t>(rounded) + by);
    return isnormal(moved) ? moved : rounded;
}

inline float Apply(Operation operation, float a) {
    switch (operation) {
        case Operation::Sqrt: return Nudge(a, ::sqrt(double(a)), 1);
        case Operation::Exp: return Nudge(a, exp(double(a)), 2);
        case Operation::Ln: return Nudge(a, log(double(a)), 2);
        default: return fabsf(a);
    }
}

inline float Apply(Operation operation, float a, float b) {
    switch (operation) {
        case Operation::Add: return a + b;
        case Operation::Sub: return a - b;
        case Operation::Mul: return a * b;
        case Operation::Div: return Divide(a, b);
        default: break;
    }
    if (a != a || b != b) return NAN;
    const bool isFirstLess = a == b ? signbit(a) : a < b;
    return isFirstLess == (operation == Operation::Min) ? a : b;
}

// `b` moves on by `step` lanes for each lane, so 0 makes it a scalar.
template <class T>
void ApplyToIntegers(Operation operation, void* to, const void* a, const void* b, int64_t step, int64_t count) {
    const auto each = [&](auto apply) {
        for (int64_t lane = 0; lane < count; ++lane) {
            Lane<T>(to, lane) = T(apply(int64_t{Lane<T>(a, lane)}, int64_t{Lane<T>(b, lane * step)}));
        }
    };
    switch (operation) {
        case Operation::Add: return each([](int64_t x, int64_t y) { return x + y; });
        case Operation::Sub: return each([](int64_t x, int64_t y) { return x - y; });
        case Operation::Mul: return each([](int64_t x, int64_t y) { return uint64_t(x) * uint64_t(y); });
        case Operation::Max: return each([](int64_t x, int64_t y) { return x > y ? x : y; });
        case Operation::Min: return each([](int64_t x, int64_t y) { return x < y ? x : y; });
        case Operation::And: return each([](int64_t x, int64_t y) { return x & y; });
        case Operation::Or: return each([](int64_t x, int64_t y) { return x | y; });
        case Operation::Not: return each([](int64_t x, int64_t) { return ~x; });
        default: return each([](int64_t x, int64_t y) { return x >> y; });
    }
}

inline float RoundToWhole(Rounding rounding, float value) {
    switch (rounding) {
        case Rounding::Floor: return floorf(value);
        case Rounding::Ceil: return ceilf(value);
        case Rounding::Away: return roundf(value);
        case Rounding::Trunc: return truncf(value);
        default: return rintf(value);
    }
}

// Every comparison with a NaN is false, "not equal" too.
inline bool Holds(Comparison comparison, float a, float b) {
    const bool results[] = {a < b, a > b, a == b, a <= b, a >= b, a < b || a > b};
    return results[static_cast<int>(comparison)];
}

}  // namespace ascend_model
