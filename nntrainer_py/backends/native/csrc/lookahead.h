// Fetching what comes next into the cache a few lines at a time, between tiles of arithmetic.
// All at once, it would stall on memory just as long as the loads that it is to spare.
#pragma once

#include "tensor.h"

// `rows` rows of `width` floats, `stride` apart.
typedef struct {
    const float *row;
    int64_t rows, width, stride;
    int64_t column, lines_per_turn;
} Lookahead;

enum { LOOKAHEADS = 3 };  // that a product can keep going

// It will be done in `turns` calls of `look_ahead`.
INLINE Lookahead plan_lookahead(const float *first, int64_t rows, int64_t width, int64_t stride, int64_t turns) {
    return (Lookahead){first, rows, width, stride, 0, ceil_div(rows * ceil_div(width, LINE), larger(turns, 1))};
}

INLINE void look_ahead(Lookahead *ahead) {
    for (int64_t lines = ahead->lines_per_turn; lines && ahead->rows > 0;) {
        const int64_t run = smaller(lines, ceil_div(ahead->width - ahead->column, LINE));
        for (int64_t i = 0; i < run; i++) __builtin_prefetch(ahead->row + ahead->column + i * LINE, 0, 2);
        lines -= run, ahead->column += run * LINE;
        if (ahead->column >= ahead->width) ahead->column = 0, ahead->row += ahead->stride, ahead->rows--;
    }
}
