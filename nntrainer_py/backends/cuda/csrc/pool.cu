// Pooling. Backward gathers from the windows that cover a pixel, so that no two threads add to one float.
#include "common.cuh"

// The windows along the height or the width.
struct Windows {
    int pixels, count, size, stride, padding;

    METHOD int begin(int window) const { return max(window * stride - padding, 0); }
    METHOD int end(int window) const { return min(window * stride - padding + size, pixels); }
    METHOD int first_over(int pixel) const { return max(pixel + padding - size + stride, 0) / stride; }
    METHOD int end_over(int pixel) const { return min((pixel + padding) / stride + 1, count); }
};

// An image that is reached from any point of the Space with the same sample and channel.
struct Image {
    Operand corner;
    int row_stride, column_stride;

    METHOD float operator()(const Point &p, int row, int column) const {
        return (&corner[p])[row * row_stride + column * column_stride];
    }
};

INLINE float divisor(int64_t pooling, const Windows &down, const Windows &across, int row, int column) {
    if (pooling == POOLING_PADDED_AVERAGE) return down.size * across.size;
    return max(down.end(row) - down.begin(row), 0) * max(across.end(column) - across.begin(column), 0);
}

KERNEL pool(Guard guard, Space space, Operand y, Image x, Counter rows, Counter columns, Windows down, Windows across,
            int64_t pooling) {
    TAKE_POINT(p, space);
    const int row = rows[p], column = columns[p];
    float largest = minus_infinity(), sum = 0;
    for (int h = down.begin(row); h < down.end(row); h++) {
        for (int w = across.begin(column); w < across.end(column); w++) {
            largest = larger(largest, x(p, h, w));
            sum += x(p, h, w);
        }
    }
    y[p] = pooling == POOLING_MAX ? largest : sum / divisor(pooling, down, across, row, column);
}

KERNEL pool_backward(Guard guard, Space space, Operand dx, Image dy, Image x, Counter rows, Counter columns,
                     Windows down, Windows across, int64_t pooling) {
    TAKE_POINT(p, space);
    const int own_h = rows[p], own_w = columns[p];
    const auto is_first_largest = [&](int row, int column) {
        const float own = x(p, own_h, own_w);
        for (int h = down.begin(row); h < down.end(row); h++) {
            for (int w = across.begin(column); w < across.end(column); w++) {
                const bool is_earlier = h < own_h || (h == own_h && w < own_w);
                if (!(is_earlier ? x(p, h, w) < own : x(p, h, w) <= own)) return false;
            }
        }
        return true;
    };
    float sum = 0;
    for (int row = down.first_over(own_h); row < down.end_over(own_h); row++) {
        for (int column = across.first_over(own_w); column < across.end_over(own_w); column++) {
            if (pooling != POOLING_MAX)
                sum += dy(p, row, column) / divisor(pooling, down, across, row, column);
            else if (is_first_largest(row, column))
                sum += dy(p, row, column);
        }
    }
    dx[p] = sum;
}
