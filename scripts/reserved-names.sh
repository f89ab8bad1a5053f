#!/usr/bin/env bash
# Rewrites backends/src/aot/reserved.txt: the names that a kernel cannot be exported under.
#
# Run it on Linux with GCC and glibc. It keeps the names that are there already.
set -euo pipefail
source "$(dirname "$0")/common.sh"
export LC_ALL=C
list=$root/backends/src/aot/reserved.txt
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

for header in assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp \
    signal stdalign stdarg stdbool stddef stdint stdio stdlib string time wchar wctype \
    dlfcn fcntl pthread strings unistd sys/mman sys/select sys/stat sys/time sys/types; do
    echo "#include <$header.h>"
done >"$work/all.h"

# Newer keywords, what compilers predefine or build in, and functions that macOS adds.
others="main std linux unix i386 asm typeof typeof_unqual restrict noreturn complex imaginary I
    alignas alignof auto bool break case catch char char8_t char16_t char32_t class concept const
    consteval constexpr constinit const_cast continue contract_assert co_await co_return co_yield
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept nullptr operator private protected
    public register reinterpret_cast requires return short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true try typedef typeid typename
    union unsigned using virtual void volatile wchar_t while unreachable pow10 pow10f pow10l
    ffsimax signbitf signbitl gamma_r gammaf_r gammal_r heapsort mergesort radixsort strlcat strlcpy"

{
    cat "$list"
    echo "$others"
    # Macros.
    cc -D_GNU_SOURCE -dM -E "$work/all.h" | awk '{ sub(/\(.*/, "", $2); print $2 }'
    # What the libraries export, which a kernel would replace for the whole program.
    nm -D --defined-only "$(cc -print-file-name=libc.so.6)" "$(cc -print-file-name=libm.so.6)" |
        awk '$2 != "A" && $3 ~ /@@/ { sub(/@.*/, "", $3); print $3 }'
    # Types, constants and the rest: any word in the headers that cannot be declared again.
    cc -D_GNU_SOURCE -E -P "$work/all.h" | grep -oE '\b[A-Za-z][A-Za-z0-9_]*' | sort -u |
        sed 's/.*/extern struct probe_ *(&)(struct probe_ *);/' >"$work/probes.c"
    { cc -D_GNU_SOURCE -include "$work/all.h" -fsyntax-only "$work/probes.c" 2>&1 || true; } |
        awk -F: 'FNR == NR { if ($1 ~ /probes.c$/ && $4 == " error") bad[$2]; next }
            FNR in bad { split($0, parts, /[()]/); print parts[2] }' - "$work/probes.c"
} | tr -s ' ' '\n' | grep -vE '^(_|posix_|pthread_|$)' | sort -u | tr '\n' ' ' | fold -s -w 100 |
    sed 's/ $//' >"$work/list"
{ cat "$work/list" && echo; } >"$list"
