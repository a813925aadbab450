// The threads of a block in teams, each of which reduces one row in a fixed order.
#pragma once

#include "common.cuh"

// A team has `lanes` threads, a power of two. They are neighbours (spacing 1) if a row's terms lie together in
// memory. Otherwise the teams are interleaved (spacing THREADS / lanes), so that neighbours take neighbouring rows.
struct Teams {
    unsigned lanes, spacing;

    METHOD unsigned lane() const { return threadIdx.x / spacing % lanes; }
    METHOD unsigned number() const {
        return blockIdx.x * (THREADS / lanes) + (spacing == 1 ? threadIdx.x / lanes : threadIdx.x % spacing);
    }
};

// Every thread of the block must come here, also those of a team that has no row. Each gets its team's result.
INLINE float combine(const Teams &teams, float value, bool takes_largest) {
    __shared__ float values[THREADS];
    if (teams.lanes == 1) return value;
    const unsigned lane = teams.lane();
    values[threadIdx.x] = value;
    __syncthreads();
    for (unsigned half = teams.lanes / 2; half; half /= 2) {
        if (lane < half) {
            const float other = values[threadIdx.x + half * teams.spacing];
            values[threadIdx.x] = value = takes_largest ? larger(value, other) : value + other;
        }
        __syncthreads();
    }
    value = values[threadIdx.x - lane * teams.spacing];
    __syncthreads();  // before the next reduction overwrites it
    return value;
}

INLINE float team_sum(const Teams &teams, float value) { return combine(teams, value, false); }
INLINE float team_max(const Teams &teams, float value) { return combine(teams, value, true); }

// What a thread does of a reduction in which each row's terms are split into `parts`, with a team for each.
struct Share {
    Point row;
    unsigned begin, end, lane, lanes;  // the team's terms, of which a team without a row has none
    bool leads;                        // this thread writes the team's result

    METHOD Share(const Teams &teams, const Space &rows, unsigned terms, unsigned parts = 1) {
        const unsigned part = teams.number() / rows.count, each = ceil_div(terms, parts);
        row = rows.point(teams.number() % rows.count);
        begin = part < parts ? smaller(part * each, terms) : terms;
        end = smaller(begin + each, terms);
        lane = teams.lane(), lanes = teams.lanes;
        leads = part < parts && lane == 0;
    }
};

#define EACH_TERM(i, share) for (unsigned i = share.begin + share.lane; i < share.end; i += share.lanes)
