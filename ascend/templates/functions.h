@inline@ int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }

@inline@ int64_t Most(int64_t a, int64_t b) { return a > b ? a : b; }

@inline@ int64_t DivUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

@inline@ int64_t RoundUp(int64_t a, int64_t b) { return (a + b - 1) / b * b; }

@inline@ int64_t RoundDown(int64_t a, int64_t b) { return a / b * b; }

// Saturates.
@inline@ int64_t Times(int64_t a, int64_t b) { return b != 0 && a > INT64_MAX / b ? INT64_MAX : a * b; }

// 0 <= a < b.
@inline@ bool Within(int64_t a, int64_t b) { return static_cast<uint32_t>(a) < static_cast<uint32_t>(b); }

@inline@ int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0); }

// As Python's `//` and `%`. A check has ruled out a zero divisor wherever the result is used.
@inline@ int64_t Quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

@inline@ int64_t Modulo(int64_t a, int64_t b) { return b == 0 ? 0 : a - Quotient(a, b) * b; }

@inline@ int64_t Power(int64_t a, int64_t b) {
    int64_t result = b >= 0 || a == 1 ? 1 : a == -1 ? 1 - 2 * (b & 1) : 0;
    for (; b > 0; b /= 2, a *= a) result *= b % 2 == 1 ? a : 1;
    return result;
}

@inline@ int64_t ShiftUp(int64_t a, int64_t b) {
    return b < 0 || b > 63 ? 0 : static_cast<int64_t>(static_cast<uint64_t>(a) << b);
}

@inline@ int64_t ShiftDown(int64_t a, int64_t b) { return a >> (b < 0 || b > 63 ? 63 : b); }

// Threefry-2x32 with 20 rounds, as on a CPU.
@inline@ float Random(int64_t seed, int64_t position) {
    const uint32_t low = static_cast<uint32_t>(seed), high = static_cast<uint32_t>(seed >> 32);
    const uint32_t keys[] = {low, high, low ^ high ^ 0x1bd11bdau}, turns[] = {13, 15, 26, 6, 17, 29, 16, 24};
    uint32_t a = static_cast<uint32_t>(position) + low, b = static_cast<uint32_t>(position >> 32) + high;
    for (uint32_t round = 1; round <= 20; ++round) {
        const uint32_t by = turns[(round - 1) % 8];
        a += b;
        b = (b << by | b >> (32 - by)) ^ a;
        if (round % 4 == 0) a += keys[round / 4 % 3], b += keys[(round / 4 + 1) % 3] + round / 4;
    }
    return static_cast<float>(static_cast<int32_t>(a >> 8)) * 0x1p-24f;
}

// A NaN wins, and 0 is above -0.
@inline@ float Maximum(float a, float b) { return a > b ? a : b > a ? b : a == b && a != 0.0f ? a : a + b; }

// A NaN wins, and -0 is below 0.
@inline@ float Minimum(float a, float b) { return a < b ? a : b < a ? b : a == b && a != 0.0f ? a : -(-a - b); }

// C's fmod, by long division. Each step is exact.
@inline@ float Remainder(float a, float b) {
    const float unit = Maximum(b, -b);
    float rest = Maximum(a, -a), step = unit;
    if (!(rest < __builtin_inff() && unit > 0.0f)) return __builtin_nanf("");
    while (step + step <= rest) step = step + step;
    for (; rest >= unit; step = step * 0.5f) rest = rest >= step ? rest - step : rest;
    return a < 0.0f ? -rest : rest;
}

@inline@ float FloatModulo(float a, float b) {
    const float rest = Remainder(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

@inline@ float FloatQuotient(float a, float b) {
    const float rest = Remainder(a, b);
    if (b == 0.0f) return a / b;
    const float nearly = (a - rest) / b - (rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? 1.0f : 0.0f);
    // From 2^23 on, floats are whole. Adding that much rounds a smaller one, and a tie goes down.
    const float large = nearly < 0.0f ? -0x1p23f : 0x1p23f;
    const float whole = nearly / large < 1.0f ? nearly + large - large : nearly;
    return whole - nearly == 0.5f ? whole - 1.0f : whole;
}

// Payne and Hanek's reduction: the float is m * 2^e, and only 64 bits of 1 / (2 pi) from bit e on matter.
@inline@ float Wrapped(int64_t bits) {
    const uint64_t digits[] = {0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410};
    const int64_t from = (bits >> 23 & 255) - 150 + 32, word = from / 32, shift = from % 32;
    const uint64_t window = (digits[word] << 32 | digits[word + 1]) << shift | digits[word + 2] >> (32 - shift);
    const int64_t turn = static_cast<int64_t>(static_cast<uint64_t>((bits & 0x7fffff) | 0x800000) * window);
    return static_cast<float>(static_cast<int32_t>(turn >> 32)) * (bits >> 31 == 0 ? 0x1.921fb6p-30f : -0x1.921fb6p-30f);
}
