#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

// The arithmetic of the references: rows of long doubles, differentiated on a tape at run time. It shares no
// code with the library, and the cases from other frameworks check it too.

namespace textbook {

using real = long double;

/// One element of a result, and its derivative by each operand.
struct local {
    real value, by_a = 0, by_b = 0;
};

/// A derivative, and the sum of the magnitudes of the terms that make it up.
struct slope {
    real value = 0, size = 0;
};

/// A row, or one number that stands for each element of a row.
class exact {
public:
    exact(real number) : exact(std::vector{number}) {}
    explicit exact(const std::vector<real>& row) : exact(row.size(), 0, 0) {
        for (std::size_t i = 0; i < row.size(); ++i) self().terms[i].value = row[i];
    }

    std::size_t size() const { return self().slopes.size(); }
    real operator[](std::size_t i) const { return self().terms[i % size()].value; }

    /// `f` on each pair of elements.
    [[gnu::noinline]] static exact apply(exact a, exact b, local (*f)(real, real)) {
        const exact result(std::max(a.size(), b.size()), a.id_, b.id_);
        for (std::size_t i = 0; i < result.size(); ++i) result.self().terms[i] = f(a[i], b[i]);
        return result;
    }

    [[gnu::noinline]] friend exact sum(exact x) {
        const exact total(1, x.id_, 0);
        real value = 0;
        for (std::size_t i = 0; i < x.size(); ++i) value += x[i];
        total.self().terms.assign(x.size(), {value, 1});
        return total;
    }

    /// Differentiates this number. A factor of 0 ends a path, whatever else lies on it.
    void differentiate() const {
        self().slopes[0] = {1, 1};
        for (std::size_t id = id_; id > 0; --id) {
            const entry& from = tape[id];
            for (std::size_t i = 0; i < from.terms.size(); ++i) {
                const slope outer = from.slopes[i % from.slopes.size()];
                const auto pass = [&](std::vector<slope>& to, real partial) {
                    if (partial == 0 || outer.size == 0) return;
                    to[i % to.size()].value += outer.value * partial;
                    to[i % to.size()].size += outer.size * std::abs(partial);
                };
                pass(tape[from.a].slopes, from.terms[i].by_a);
                pass(tape[from.b].slopes, from.terms[i].by_b);
            }
        }
    }

    const std::vector<slope>& gradient() const { return self().slopes; }

    /// Ends the life of every `exact`.
    static void forget() { tape.clear(); }

private:
    struct entry {
        std::size_t a, b;
        std::vector<local> terms;
        std::vector<slope> slopes;
    };

    [[gnu::noinline]] exact(std::size_t count, std::size_t a, std::size_t b) : id_(tape.size()) {
        tape.push_back({a, b, std::vector<local>(count), std::vector<slope>(count)});
    }

    entry& self() const { return tape[id_]; }

    static inline std::vector<entry> tape;
    std::size_t id_;
};

}  // namespace textbook
