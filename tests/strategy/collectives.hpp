#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <xloss/strategy/communicator.hpp>

/// Checks every collective of a communicator on random data. One seed gives every replica the data of all,
/// from which it computes what it should receive with plain loops.
class collectives_check {
public:
    /// The names of the collectives that gave this replica a wrong result. Every replica must call it.
    static std::string failures(const xloss::detail::communicator& replica, unsigned seed) {
        collectives_check check(replica, seed);
        check.sum<3>();
        check.sum<128>();  // the largest that takes one message
        check.sum<129>();
        check.sum<2000>();
        check.sum_exactly();
        check.broadcast();
        check.all_gather();
        check.reduce_scatter();
        return check.failures_;
    }

private:
    using accumulator = xloss::detail::exact_accumulator;

    /// Affine maps modulo 2^32. Their composition is associative, but shows the order of its terms.
    template <std::size_t Size>
    struct maps {
        std::array<std::uint32_t, Size> slopes, shifts;

        void operator+=(const maps& next) {
            for (std::size_t i = 0; i < Size; ++i) {
                shifts[i] = next.slopes[i] * shifts[i] + next.shifts[i];
                slopes[i] *= next.slopes[i];
            }
        }
        bool operator==(const maps&) const = default;
    };

    collectives_check(const xloss::detail::communicator& replica, unsigned seed)
        : replica_(replica), random_(seed), most_(std::array{2U, 20U, 300U, 3000U}[seed % 4]) {}

    std::size_t below(std::size_t limit) { return random_() % limit; }
    std::size_t random_size() { return below(4) == 0 ? 0 : below(most_); }

    std::vector<float> random_floats(std::size_t size) {
        std::vector<float> values(size);
        for (float& each : values) each = static_cast<float>(below(20001)) / 7 - 1000;
        return values;
    }

    std::vector<std::size_t> random_offsets() {
        std::vector<std::size_t> offsets{0};
        while (offsets.size() <= replica_.count()) offsets.push_back(offsets.back() + random_size());
        return offsets;
    }

    /// Mostly of one magnitude, so that terms carry and cancel, and now and then from the ends of the range.
    double random_term(int exponent) {
        using limits = std::numeric_limits<double>;
        constexpr std::array rare{limits::max(), limits::denorm_min(), limits::infinity(),
                                  limits::quiet_NaN()};
        const double sign = below(2) == 0 ? 1 : -1;
        if (below(100) == 0) return sign * rare[below(rare.size())];
        return sign *
               std::ldexp(static_cast<double>(random_() >> 11), exponent + static_cast<int>(below(40)));
    }

    void expect(bool right, const char* name) { failures_ += right ? "" : std::string(name) + ' '; }

    template <std::size_t Size>
    void sum() {
        std::vector<maps<Size>> terms(replica_.count());
        for (auto& term : terms) {
            for (auto& slope : term.slopes) slope = static_cast<std::uint32_t>(random_() | 1);
            for (auto& shift : term.shifts) shift = static_cast<std::uint32_t>(random_());
        }
        const maps<Size> found = replica_.sum(terms[replica_.index()]);
        for (std::size_t r = 1; r < terms.size(); ++r) terms[0] += terms[r];
        expect(found == terms[0], "sum");
    }

    void sum_exactly() {
        std::vector<accumulator> found(random_size()), expected(found.size());
        for (std::size_t i = 0; i < found.size(); ++i) {
            const int exponent = static_cast<int>(below(2000)) - 1074;
            for (std::size_t terms = below(3 * replica_.count()); terms > 0; --terms) {
                const double term = random_term(exponent);
                expected[i].add(term);
                if (below(replica_.count()) == replica_.index()) found[i].add(term);
            }
        }
        replica_.sum_exactly(std::span(found));
        // Subtracting the rounded sum, again and again, compares the digits that rounding would hide.
        bool same = true;
        for (std::size_t i = 0; i < found.size(); ++i) {
            for (int pass = 0; pass < 3; ++pass) {
                const double value = expected[i].value();
                same &= std::bit_cast<std::uint64_t>(found[i].value()) == std::bit_cast<std::uint64_t>(value);
                found[i].add(-value);
                expected[i].add(-value);
            }
        }
        expect(same, "sum_exactly");
    }

    void broadcast() {
        const std::size_t root = below(replica_.count());
        const std::vector<float> expected = random_floats(random_size());
        std::vector<float> found = replica_.index() == root ? expected : std::vector<float>(expected.size());
        replica_.broadcast(std::span(found), root);
        expect(found == expected, "broadcast");
    }

    void all_gather() {
        const std::vector<std::size_t> offsets = random_offsets();
        const std::size_t begin = offsets[replica_.index()], end = offsets[replica_.index() + 1];
        expect(replica_.offsets(end - begin) == offsets, "offsets");

        const std::vector<float> expected = random_floats(offsets.back());
        std::vector<float> found(expected.size());
        std::copy(expected.data() + begin, expected.data() + end, found.data() + begin);
        replica_.all_gather(std::span(found), offsets);
        expect(found == expected, "all_gather");
    }

    void reduce_scatter() {
        const std::vector<std::size_t> offsets = random_offsets(),
                                       hosts = replica_.all_gather(replica_.host());
        std::vector<std::vector<float>> terms;
        while (terms.size() < replica_.count()) terms.push_back(random_floats(offsets.back()));
        std::vector<float> found = terms[replica_.index()];
        replica_.reduce_scatter(std::span(found), offsets);

        bool same = true;
        for (std::size_t i = offsets[replica_.index()]; i < offsets[replica_.index() + 1]; ++i) {
            std::vector<float> of_hosts(replica_.hosts());
            for (std::size_t r = 0; r < terms.size(); ++r) of_hosts[hosts[r]] += terms[r][i];
            float expected = 0;
            for (const float each : of_hosts) expected += each;
            same &= found[i] == expected;
        }
        expect(same, "reduce_scatter");
    }

    const xloss::detail::communicator& replica_;
    std::mt19937_64 random_;
    std::size_t most_;
    std::string failures_;
};
