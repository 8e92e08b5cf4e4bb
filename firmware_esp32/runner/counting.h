/* Instructions and stack, which only rv32imc under QEMU can count. Elsewhere they are 0. */
#pragma once

#include <stdint.h>

#ifdef __riscv
#define PAINTED_BYTES 8192
#define PAINT 0xa5

static inline uint32_t instructions_retired(void) {
    uint32_t count;
    __asm__ volatile("csrr %0, minstret" : "=r"(count) : : "memory");
    return count;
}

/* Both are inlined, so that the stack they paint and inspect starts at their caller's frame. */
static inline __attribute__((always_inline)) void paint_stack(void) {
    volatile uint8_t *top;
    __asm__ volatile("mv %0, sp" : "=r"(top));
    for (int depth = 1; depth <= PAINTED_BYTES; depth++) top[-depth] = PAINT;
}

static inline __attribute__((always_inline)) uint32_t stack_used_bytes(void) {
    volatile uint8_t *top;
    __asm__ volatile("mv %0, sp" : "=r"(top));
    int depth = PAINTED_BYTES;
    while (depth && top[-depth] == PAINT) depth--;
    return (uint32_t)depth;
}
#else
static inline uint32_t instructions_retired(void) { return 0; }
static inline void paint_stack(void) {}
static inline uint32_t stack_used_bytes(void) { return 0; }
#endif
