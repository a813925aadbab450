// Checks, and lookups by indices. Indices are floats, like all data.
#include "common.cuh"

// NaN is in no range. The limit may round up as a float, but then no float lies between it and the true size.
INLINE bool in_range(float index, float limit) { return index >= 0 && index < limit; }

KERNEL check_finite(Guard guard, Space space, Operand x) {
    TAKE_POINT(p, space);
    if (!(fabsf(x[p]) < -minus_infinity())) guard.stop(STATUS_NOT_FINITE);
}

KERNEL check_index(Guard guard, Space space, Operand x, float limit, float ignored, int64_t must_be_whole) {
    TAKE_POINT(p, space);
    const float index = x[p];
    const bool valid = in_range(index, limit) && (!must_be_whole || index == floorf(index));
    if (!valid && index != ignored) guard.stop(STATUS_BAD_INDEX);
}

// x is the table at index 0, and its entries lie `entry_stride` apart.
KERNEL gather(Guard guard, Space space, Operand y, Operand x, Operand index, int64_t entry_stride, float limit) {
    TAKE_POINT(p, space);
    if (in_range(index[p], limit))
        y[p] = (&x[p])[(int)index[p] * entry_stride];
    else
        guard.stop(STATUS_BAD_INDEX);
}

// Atomic additions would land in any order, so each cell of the table has one owner instead. A thread takes one
// of `places`, walks over the `repeats` along which y is broadcast, and adds those whose index falls in its share.
// `shares` is a power of two. The indices have been checked, and y has been zeroed.
KERNEL scatter(Guard guard, Space places, Space repeats, Operand y, Rows x, Rows index, int64_t entry_stride,
               int64_t shares) {
    const unsigned share = thread_number() / places.count;
    if (share >= shares || guard.stopped()) return;
    const Point place = places.point(thread_number() % places.count);
    Point repeat = repeats.point(0);
    for (unsigned i = 0; i < repeats.count; i++, repeats.advance(repeat)) {
        const unsigned entry = (unsigned)index(place, repeat);
        if ((entry & (shares - 1)) == share) (&y[place])[entry * entry_stride] += x(place, repeat);
    }
}
