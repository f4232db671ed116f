// The functions of Emscripten's C library that WASI's lacks or declares otherwise.

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

typedef long double quad;
typedef __int128 wide;

#define ADAPT(result, name, parameters) \
  __attribute__((visibility("default"))) result emscripten_##name parameters

// The compiler links its arithmetic routines into each library, where Emscripten shares one copy.
#define FORWARD(result, name, parameters, arguments) \
  result name parameters;                            \
  ADAPT(result, name, parameters) { return name arguments; }

FORWARD(quad, __addtf3, (quad a, quad b), (a, b))
FORWARD(quad, __subtf3, (quad a, quad b), (a, b))
FORWARD(quad, __multf3, (quad a, quad b), (a, b))
FORWARD(quad, __divtf3, (quad a, quad b), (a, b))
FORWARD(int, __eqtf2, (quad a, quad b), (a, b))
FORWARD(int, __netf2, (quad a, quad b), (a, b))
FORWARD(int, __lttf2, (quad a, quad b), (a, b))
FORWARD(int, __letf2, (quad a, quad b), (a, b))
FORWARD(int, __gttf2, (quad a, quad b), (a, b))
FORWARD(int, __getf2, (quad a, quad b), (a, b))
FORWARD(int, __unordtf2, (quad a, quad b), (a, b))
FORWARD(quad, __extendsftf2, (float a), (a))
FORWARD(quad, __extenddftf2, (double a), (a))
FORWARD(float, __trunctfsf2, (quad a), (a))
FORWARD(double, __trunctfdf2, (quad a), (a))
FORWARD(int32_t, __fixtfsi, (quad a), (a))
FORWARD(int64_t, __fixtfdi, (quad a), (a))
FORWARD(uint32_t, __fixunstfsi, (quad a), (a))
FORWARD(uint64_t, __fixunstfdi, (quad a), (a))
FORWARD(quad, __floatsitf, (int32_t a), (a))
FORWARD(quad, __floatditf, (int64_t a), (a))
FORWARD(quad, __floatunsitf, (uint32_t a), (a))
FORWARD(quad, __floatunditf, (uint64_t a), (a))
FORWARD(wide, __multi3, (wide a, wide b), (a, b))
FORWARD(wide, __divti3, (wide a, wide b), (a, b))
FORWARD(wide, __modti3, (wide a, wide b), (a, b))
FORWARD(wide, __udivti3, (wide a, wide b), (a, b))
FORWARD(wide, __umodti3, (wide a, wide b), (a, b))
FORWARD(wide, __ashlti3, (wide a, int bits), (a, bits))
FORWARD(wide, __ashrti3, (wide a, int bits), (a, bits))
FORWARD(wide, __lshrti3, (wide a, int bits), (a, bits))

ADAPT(int, __signbitl, (quad a)) { return __builtin_signbit(a); }

ADAPT(int, __fpclassifyl, (quad a)) { return __builtin_fpclassify(0, 1, 4, 3, 2, a); }

// Emscripten counts microseconds, in 32 bits.
ADAPT(int32_t, clock, (void)) { return clock() / (CLOCKS_PER_SEC / 1000000); }

// WASI's `struct tm` has one more field at its end, for which the caller has no room.
static void *narrow(const struct tm *ours, void *theirs) {
  return ours ? memcpy(theirs, ours, offsetof(struct tm, __tm_nsec)) : NULL;
}

ADAPT(void *, localtime_r, (const time_t *time, void *theirs)) {
  struct tm ours;
  return narrow(localtime_r(time, &ours), theirs);
}

ADAPT(void *, gmtime_r, (const time_t *time, void *theirs)) {
  struct tm ours;
  return narrow(gmtime_r(time, &ours), theirs);
}
