#include "loops/profiles.h"
#include "native.h"

extern const Loops fastgp_baseline, fastgp_avx2, fastgp_avx512;

const Loops *fastgp_variant(int rank) {
#ifdef __x86_64__
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
    if (avx512 && rank-- == 0) return &fastgp_avx512;
    if (avx2 && rank-- == 0) return &fastgp_avx2;
#endif
    return rank == 0 ? &fastgp_baseline : NULL;
}

const char *fastgp_profile_name(int profile) {
#define NAME(name) #name,
    static const char *const names[] = {PROFILES(NAME) NULL};
    return names[profile];
}
