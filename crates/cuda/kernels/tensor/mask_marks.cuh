// The packed form of a mask. Each block of KEYS keys of a row has marks, which say what the mask does to it.
// A block that has both open and closed keys also has four words, one for each thread that shares the row,
// with a bit for each of that thread's keys that is open. The words of other blocks are neither written nor read.
#pragma once
#include "elements.cuh"

// Some key is open, some is closed, and some open key has a value other than zero.
constexpr u32 MARK_OPENS = 1, MARK_CLOSES = 2, MARK_ADDS = 4;
// One word holds the marks of a span of blocks.
constexpr u32 MARK_BITS = 4, SPAN_BLOCKS = 32 / MARK_BITS;
constexpr int BLOCK_WORDS = 4;

// The block's marks are the lowest bits of the result.
DEVICE u32 marks_in(u32 span, u32 block) { return span >> block % SPAN_BLOCKS * MARK_BITS; }

DEVICE bool has_bits(u32 marks) { return (~marks & (MARK_OPENS | MARK_CLOSES)) == 0; }
