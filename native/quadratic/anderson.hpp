// Anderson's mixing: of an iteration's latest results, the affine mix whose steps most nearly cancel.
#pragma once

#include <deque>

#include "quadratic/batch.hpp"

class Anderson {
    static constexpr size_t depth = 8;       // results that are mixed; more gained nothing in trials
    static constexpr double damping = 1e-7;  // the overlaps come from single precision
    static constexpr size_t run = 64;        // products that are summed in single precision

    // Only differences are kept, which single precision holds well enough to steer by.
    struct Record {
        std::vector<FloatBatch> step, leap;  // to this result: from its sweep's start, and from the result before
        std::vector<Batch> overlaps;         // of `step` with itself, and with those before it, latest first
    };
    std::deque<Record> records;
    std::vector<Batch> last;

    static Batch overlap(const std::vector<FloatBatch>& a, const std::vector<FloatBatch>& b) {
        Batch sum{};
        for (size_t first = 0; first < a.size(); first += run) {
            FloatBatch parts[4] = {};
            const size_t end = std::min(first + run, a.size());
            size_t j = first;
            for (; j + 4 <= end; j += 4) UNROLLED for (int k = 0; k < 4; ++k) parts[k] += a[j + k] * b[j + k];
            for (; j < end; ++j) parts[0] += a[j] * b[j];
            sum += widened((parts[0] + parts[1]) + (parts[2] + parts[3]));
        }
        return sum;
    }

    // Oldest first. Gauss and Jordan need no pivoting on a positive definite matrix.
    std::vector<Batch> weights() const {
        const size_t count = records.size();
        Batch gram[depth][depth], sum{};
        std::vector<Batch> mix(count, Batch(1));
        for (size_t a = 0; a < count; ++a) {
            for (size_t b = 0; b <= a; ++b) gram[a][b] = gram[b][a] = records[a].overlaps[a - b];
            gram[a][a] = gram[a][a] * (1 + damping);
        }
        for (size_t a = 0; a < count; ++a) {
            for (size_t b = 0; b < count; ++b) {
                if (b == a) continue;
                const Batch ratio = gram[b][a] / gram[a][a];
                for (size_t c = a; c < count; ++c) gram[b][c] -= ratio * gram[a][c];
                mix[b] -= ratio * mix[a];
            }
        }
        for (size_t a = 0; a < count; ++a) {
            mix[a] = mix[a] / gram[a][a];
            sum += mix[a];
        }
        for (Batch& weight : mix) weight = weight / sum;
        return mix;
    }

public:
    void forget() { records.clear(); }
    bool can_mix() const { return records.size() > 1; }

    // `scale` turns each coefficient into units in which a step is of moderate size.
    void record(const std::vector<Batch>& start, const std::vector<Batch>& result, const std::vector<Batch>& scale) {
        Record record;
        if (records.size() == depth) {
            record = std::move(records.front());
            records.pop_front();
        }
        if (records.empty()) last = start;
        record.step.resize(start.size());
        record.leap.resize(start.size());
        for (size_t j = 0; j < start.size(); ++j) {
            record.step[j] = narrowed((result[j] - start[j]) * scale[j]);
            record.leap[j] = narrowed((result[j] - last[j]) * scale[j]);
            last[j] = result[j];
        }
        record.overlaps.assign(1, overlap(record.step, record.step));
        for (auto other = records.rbegin(); other != records.rend(); ++other)
            record.overlaps.push_back(overlap(record.step, other->step));
        records.push_back(std::move(record));
    }

    // The mix of the results. Where there is none, as at a point that no longer moves, it is the last result.
    void mix(const std::vector<Batch>& scale, std::vector<Batch>& out) const {
        const std::vector<Batch> shares = weights();
        FloatBatch back[depth];  // how much of each leap to take back
        Batch sum{};
        for (size_t a = 1; a < records.size(); ++a) {
            sum += shares[a - 1];
            back[a] = narrowed(sum);
        }
        for (size_t j = 0; j < last.size(); ++j) {
            FloatBatch retreat{};
            for (size_t a = 1; a < records.size(); ++a) retreat = multiply_add(back[a], records[a].leap[j], retreat);
            const Batch move = widened(retreat) / scale[j];
            out[j] = last[j] - if_less(size_of(move), INFINITY, move, Batch{});
        }
    }
};
