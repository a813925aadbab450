// Convolution for layers with too few channels to fill a vector. Vectors hold neighbouring pixels instead.
//
// A task copies the band of the source that `blocks.rows` rows of the grid need. The copy has the padding, and
// keeps the columns of each phase of the stride together, so that every tap is a plain load at a fixed offset.
#include "convolution.h"
#include "epilogue.h"

typedef struct __attribute__((may_alias)) {
    int32_t source, filter;
} Tap;

typedef struct {
    const Correlation *c;
    int64_t bands, taps;           // taps count the channels too
    int64_t width, phase_width;    // of a row of the grid in whole vectors, and of one phase of a source row
    int64_t row_size, plane_size;  // in the copy
    int64_t per_thread, rows_offset, filter_size;
    float *scratch, *partials;
    const Tap *table;
} Planar;

typedef struct {
    int64_t sample, group, first_row, rows;
    float *source, *grid;  // the copy, and rows of the grid as (filters, blocks.rows, width)
} Band;

INLINE int64_t source_rows(const Axis *h, int64_t rows) {
    return h->taps ? source_index(h, rows - 1, h->taps - 1) - h->origin + 1 : 0;
}

static bool prepare(Planar *p, const Correlation *c, int64_t parts, Team *team) {
    *p = (Planar){c,
                  ceil_div(c->h.outputs, c->blocks.rows),
                  c->h.taps * c->w.taps * c->channels,
                  round_up(c->w.outputs, LANES),
                  .scratch = c->scratch->data,
                  .filter_size = leading_size(c->filter, 4)};
    p->phase_width = p->width + larger(c->w.taps - 1, 0) * c->w.dilation / c->w.stride;
    p->row_size = c->w.stride * p->phase_width, p->plane_size = source_rows(&c->h, c->blocks.rows) * p->row_size;
    reserve(&p->per_thread, c->channels * p->plane_size);
    p->rows_offset = reserve(&p->per_thread, TILE_ROWS * c->blocks.rows * p->width);
    int64_t used = p->per_thread * team_size(team);
    const int64_t table = reserve(&used, 2 * p->taps), partials = reserve(&used, parts * p->filter_size);
    if (!fit(used, c->scratch)) return false;

    Tap *tap = (Tap *)(p->scratch + table);
    p->table = tap, p->partials = p->scratch + partials;
    for (int64_t channel = 0; channel < c->channels; channel++)
        for (int64_t r = 0; r < c->h.taps; r++)
            for (int64_t s = 0; s < c->w.taps; s++, tap++) {
                const int64_t column = s * c->w.dilation,
                              in_row = column % c->w.stride * p->phase_width + column / c->w.stride;
                tap->source = (int32_t)(channel * p->plane_size + r * c->h.dilation * p->row_size + in_row);
                tap->filter = (int32_t)(channel * c->channel_step + tap_offset(c, r, s));
            }
    return true;
}

static Band copy_band(const Planar *p, int64_t index, int thread) {
    const Correlation *c = p->c;
    float *own = p->scratch + thread * p->per_thread;
    Band band = {index / p->bands / c->groups, index / p->bands % c->groups, index % p->bands * c->blocks.rows, 0, own,
                 own + p->rows_offset};
    band.rows = smaller(c->blocks.rows, c->h.outputs - band.first_row);
    const int64_t top = source_index(&c->h, band.first_row, 0), rows = source_rows(&c->h, band.rows),
                  width = p->phase_width;
    const int64_t step = c->w.stride * c->w.source_step;
    for (int64_t channel = 0; channel < c->channels; channel++) {
        const float *plane = source_plane(c, band.sample, band.group * c->channels + channel);
        fill_row(own + channel * p->plane_size, 0, rows * p->row_size);
        for (int64_t phase = 0; phase < c->w.stride; phase++) {
            const Span columns = span_inside(c->w.origin + phase, c->w.stride, width, c->w.size),
                       valid = span_inside(top, 1, rows, c->h.size);
            const int64_t first = (c->w.origin + phase) * c->w.source_step + columns.begin * step;
            float *target = own + channel * p->plane_size + phase * width + columns.begin;
            for (int64_t row = valid.begin; row < valid.end; row++)
                gather_row(target + row * p->row_size, plane + (top + row) * c->h.source_step + first, step,
                           columns.end - columns.begin);
        }
    }
    return band;
}

// Forward and backward. A tile is some filters by some vectors of the band, which may span rows.

enum { MOST_VECTORS = 4 };

INLINE void correlate_tiles(int filters, const Planar *p, const Band *band, const float *weights) {
    const int vectors = filters > 3 ? TILE_VECTORS : MOST_VECTORS;
    const int64_t filter_step = p->c->filter_step, plane = p->c->blocks.rows * p->width, end = band->rows * p->width;
    const int64_t row_gap = p->c->h.stride * p->row_size - p->width;
    for (int64_t next = 0, source = 0, column = 0; next < end;) {
        const float *pixels[MOST_VECTORS];
        const int64_t first = next;
        vec sums[TILE_ROWS][MOST_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            pixels[v] = band->source + (next < end ? source : 0);  // a spare vector computes what nobody reads
            next += LANES, source += LANES, column += LANES;
            if (column == p->width) column = 0, source += row_gap;
            UNROLLED for (int f = 0; f < filters; f++) sums[f][v] = splat(0);
        }
        for (const Tap *tap = p->table; tap < p->table + p->taps; tap++) {
            const float *weight = weights + tap->filter;
            if (filters < vectors) {  // hold whichever takes fewer registers
                vec w[TILE_ROWS];
                UNROLLED for (int f = 0; f < filters; f++) w[f] = splat(weight[f * filter_step]);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    const vec x = in_register(load(pixels[v] + tap->source));
                    UNROLLED for (int f = 0; f < filters; f++) sums[f][v] += w[f] * x;
                }
            } else {
                vec x[MOST_VECTORS];
                UNROLLED for (int v = 0; v < vectors; v++) x[v] = in_register(load(pixels[v] + tap->source));
                UNROLLED for (int f = 0; f < filters; f++) UNROLLED for (int v = 0; v < vectors; v++) sums[f][v] +=
                    splat(weight[f * filter_step]) * x[v];
            }
        }
        UNROLLED for (int v = 0; v < vectors; v++) if (first + v * LANES < end)
            UNROLLED for (int f = 0; f < filters; f++) store(band->grid + f * plane + first + v * LANES, sums[f][v]);
    }
}

static void correlate_band(const void *context, int64_t task, int thread) {
    const Planar *p = context;
    const Correlation *c = p->c;
    const Band band = copy_band(p, task, thread);
    for (int64_t first = 0, filters; first < c->filters; first += filters) {
        const float *weights = c->filter->data + band.group * c->group_step + first * c->filter_step;
        filters = strip_rows(c->filters - first);
        UNROLLED for (int count = 1; count <= TILE_ROWS; count++) if (filters == count)
            correlate_tiles(count, p, &band, weights);
        for (int64_t f = 0; f < filters; f++) {
            const int64_t channel = band.group * c->filters + first + f;
            int64_t offset = grid_offset(c, band.sample, channel, band.first_row, 0);
            Stages stages = stages_at(c->epilogue, 1, channel, offset);
            for (int64_t row = 0; row < band.rows; row++, offset += c->h.grid_step) {
                stages.add = at(c->epilogue->add.data, offset), stages.gate = at(c->epilogue->gate.data, offset);
                finish_strided_row(c->grid->data + offset, c->w.grid_step,
                                   band.grid + (f * c->blocks.rows + row) * p->width, c->w.outputs, &stages);
            }
        }
    }
}

int correlate_planar(const Correlation *c, Team *team) {
    Planar p;
    if (!prepare(&p, c, 0, team)) return STATUS_SHORT_SCRATCH;
    parallel_for(team, c->samples * c->groups * p.bands, correlate_band, &p);
    return STATUS_OK;
}

// The gradient. A tile is the dot products of some filters' rows of dy with four taps.

enum { DOT_FILTERS = REGISTERS / 16 * 3, DOT_TAPS = 4 };

INLINE void add_dot_products(int filters, const Planar *p, const Band *band, float *gradient) {
    const int64_t plane = p->c->blocks.rows * p->width, row_step = p->c->h.stride * p->row_size, width = p->width;
    for (int64_t first = 0; first < p->taps; first += DOT_TAPS) {
        const float *pixels[DOT_TAPS], *dy = band->grid;
        vec sums[DOT_FILTERS][DOT_TAPS];
        UNROLLED for (int t = 0; t < DOT_TAPS; t++) {
            pixels[t] = band->source + p->table[smaller(first + t, p->taps - 1)].source;
            UNROLLED for (int f = 0; f < filters; f++) sums[f][t] = splat(0);
        }
        for (int64_t row = 0; row < band->rows; row++)
            for (int64_t i = row * row_step; i < row * row_step + width; i += LANES, dy += LANES) {
                vec d[DOT_FILTERS];
                UNROLLED for (int f = 0; f < filters; f++) d[f] = in_register(load(dy + f * plane));
                UNROLLED for (int t = 0; t < DOT_TAPS; t++) {
                    const vec x = in_register(load(pixels[t] + i));
                    UNROLLED for (int f = 0; f < filters; f++) sums[f][t] += d[f] * x;
                }
            }
        UNROLLED for (int f = 0; f < filters; f++) {
            const vec totals = sum_lanes_of_four(sums[f]);
            UNROLLED for (int t = 0; t < DOT_TAPS; t++) if (first + t < p->taps)
                gradient[f * p->c->filter_step + p->table[first + t].filter] += totals[t];
        }
    }
}

static void gradient_part(const void *context, int64_t part, int thread) {
    const Planar *p = context;
    const Correlation *c = p->c;
    const int64_t bands = c->samples * c->groups * p->bands;
    float *partial = p->partials + part * p->filter_size;
    fill_row(partial, 0, p->filter_size);
    for (int64_t index = bands * part / c->blocks.parts; index < bands * (part + 1) / c->blocks.parts; index++) {
        const Band band = copy_band(p, index, thread);
        for (int64_t first = 0, filters; first < c->filters; first += filters) {
            filters = ceil_div(c->filters - first, ceil_div(c->filters - first, DOT_FILTERS));
            for (int64_t f = 0; f < filters; f++)
                for (int64_t row = 0; row < band.rows; row++) {
                    float *target = band.grid + (f * c->blocks.rows + row) * p->width;
                    const int64_t offset =
                        grid_offset(c, band.sample, band.group * c->filters + first + f, band.first_row + row, 0);
                    store(target + p->width - LANES, splat(0));
                    gather_row(target, c->grid->data + offset, c->w.grid_step, c->w.outputs);
                }
            UNROLLED for (int count = 1; count <= DOT_FILTERS; count++) if (filters == count)
                add_dot_products(count, p, &band, partial + band.group * c->group_step + first * c->filter_step);
        }
    }
}

int gradient_planar(const Correlation *c, Team *team) {
    Planar p;
    if (!prepare(&p, c, c->blocks.parts, team)) return STATUS_SHORT_SCRATCH;
    parallel_for(team, c->blocks.parts, gradient_part, &p);
    finish_parts(c->epilogue, c->filter, p.partials, c->filter->stride, p.filter_size, c->blocks.parts, team);
    return STATUS_OK;
}
