#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include <xloss/estimator/metrics/scored_rows.hpp>

// With a label as its target, a row is one of several classes, and the first of its top scores is the
// prediction. With `truth`, each column is a yes or a no of its own: yes above 0.5, or for logits above 0.

namespace xloss {

/// How precision, recall and F1 join the classes, as in scikit-learn.
enum class average {
    macro,     ///< the mean over the columns, or over the labels that occur or are predicted
    micro,     ///< from the counts of all classes together
    weighted,  ///< the mean, weighted by how often each class occurs
    binary,    ///< class 1 of two labels, or the only column
};

}  // namespace xloss

namespace xloss::detail::XLOSS_ISA {

inline bool is_in_class(const scored_rows& rows, const scored_rows::row& r, std::size_t c) {
    return rows.has_labels ? r.label() == c : r.targets[c] > 0.5;
}

inline bool says_yes(const scored_rows& rows, double score) { return score > (rows.are_logits ? 0 : 0.5); }

inline std::size_t top_class(const scored_rows::row& r) {
    return static_cast<std::size_t>(std::max_element(r.scores.begin(), r.scores.end()) - r.scores.begin());
}

/// A row's weight, or NaN if it holds one, so that a diverged model has no score.
inline double weight_or_nan(const scored_rows::row& r) {
    return r.has_nan() ? std::numeric_limits<double>::quiet_NaN() : r.weight;
}

/// The weight of the rows that are in a class, of those that are predicted to be, and of those that are both.
struct class_count {
    double actual = 0, predicted = 0, both = 0;

    void operator+=(const class_count& other) {
        *this = {actual + other.actual, predicted + other.predicted, both + other.both};
    }
};

/// The weighted harmonic mean of precision and recall, which at its ends is one of them.
struct f_score {
    double of_recall;
    xloss::average joins;
    std::vector<class_count> classes{};
    bool has_labels = false;

    auto fields() { return std::tie(classes, has_labels); }

    void operator+=(const f_score& other) {
        add_columns(classes, other.classes);
        has_labels |= other.has_labels;
    }

    void add(const scored_rows& rows) {
        has_labels = rows.has_labels;
        if (joins == average::binary && rows.width != (has_labels ? 2 : 1))
            rows.refuse("has average::binary, but ", rows.width, " classes. Choose another average");
        rows.for_each([&](const scored_rows::row& r) {
            fix_width(classes, rows.width);
            const std::size_t top = top_class(r);
            const double counted = weight_or_nan(r);
            for (std::size_t c = 0; c < rows.width; ++c) {
                const bool is_in = is_in_class(rows, r, c);
                const bool is_predicted = has_labels ? top == c : says_yes(rows, r.scores[c]);
                classes[c] += {counted * is_in, counted * is_predicted, counted * (is_in && is_predicted)};
            }
        });
    }

    double value() const {
        if (classes.empty()) return std::numeric_limits<double>::quiet_NaN();
        if (joins == average::binary) return score_of(classes.back());
        class_count all;
        double sum = 0, shares = 0;
        for (const class_count& each : classes) {
            const double share =
                joins == average::weighted ? each.actual : !has_labels || each.actual + each.predicted != 0;
            all += each;
            sum += share * score_of(each);
            shares += share;
        }
        return joins == average::micro ? score_of(all) : shares == 0 ? 0 : sum / shares;
    }

private:
    /// 0 / 0 is 0.
    double score_of(const class_count& count) const {
        const double whole = of_recall * count.actual + (1 - of_recall) * count.predicted;
        return whole == 0 ? 0 : count.both / whole;
    }
};

struct confusion_counts {
    std::size_t classes;
    std::vector<double> cells = std::vector<double>(classes * classes);  ///< by actual and predicted class

    auto fields() { return std::tie(cells); }
    void operator+=(const confusion_counts& other) { add_columns(cells, other.cells); }

    void add(const scored_rows& rows) {
        if (rows.has_labels ? rows.width != classes : rows.width != 1 || classes != 2)
            rows.refuse("has ", classes, " classes, but rows of ", rows.width, " scores");
        rows.for_each([&](const scored_rows::row& r) {
            const std::size_t actual = rows.has_labels ? r.label() : is_in_class(rows, r, 0);
            const std::size_t predicted = rows.has_labels ? top_class(r) : says_yes(rows, r.scores[0]);
            cells[actual * classes + predicted] += weight_or_nan(r);
        });
    }

    named_values value() const {
        named_values all;
        for (std::size_t i = 0; i < cells.size(); ++i)
            all.emplace(std::to_string(i / classes) + '/' + std::to_string(i % classes), cells[i]);
        return all;
    }
};

/// The area under each class's ROC curve against the rest, averaged. It keeps every score, and has no bins.
struct roc_area {
    struct point {
        std::size_t column;
        double score, positive, negative;  ///< one of the last two is the row's weight
    };
    std::vector<point> points{};

    auto fields() { return std::tie(points); }
    void operator+=(const roc_area& other) {
        points.insert(points.end(), other.points.begin(), other.points.end());
    }

    void add(const scored_rows& rows) {
        std::vector<double> odds;
        rows.for_each([&](scored_rows::row r) {
            if (rows.has_labels && rows.are_logits) r.scores = odds = log_odds(r);
            const double counted = weight_or_nan(r);
            for (std::size_t c = 0; c < rows.width; ++c) {
                const bool is_in = is_in_class(rows, r, c);
                // A NaN could not be sorted, and the weight already carries it.
                points.push_back(
                    {c, std::isnan(counted) ? 0 : r.scores[c], counted * is_in, counted * !is_in});
            }
        });
    }

    /// The Mann-Whitney statistic: the chance that a positive row outscores a negative one, where a tie
    /// counts half. It is NaN if a class has only one of the two.
    double value() const {
        std::vector<point> sorted = points;
        const auto comes_first = [](const point& a, const point& b) {
            return std::tie(a.column, a.score) < std::tie(b.column, b.score);
        };
        std::stable_sort(sorted.begin(), sorted.end(), comes_first);
        double sum = 0, columns = 0;
        for (auto next = sorted.begin(); next != sorted.end(); ++columns) {
            double wins = 0, positives = 0, negatives = 0;
            for (const std::size_t c = next->column; next != sorted.end() && next->column == c;) {
                point tied{c, next->score, 0, 0};
                for (; next != sorted.end() && !comes_first(tied, *next); ++next) {
                    tied.positive += next->positive;
                    tied.negative += next->negative;
                }
                wins += tied.positive * (negatives + tied.negative / 2);
                positives += tied.positive;
                negatives += tied.negative;
            }
            sum += wins / (positives * negatives);
        }
        return sum / columns;
    }

private:
    /// log(p / (1 - p)) for each p of a row's softmax. It ranks rows as p does, but does not round to a tie
    /// near 1.
    static std::vector<double> log_odds(const scored_rows::row& r) {
        const std::size_t top = top_class(r);
        std::vector<double> odds;
        double below_top = 0;
        for (const double score : r.scores) {
            if (odds.size() != top) below_top += std::exp(score - r.scores[top]);
            odds.push_back(score - r.scores[top]);
        }
        for (std::size_t c = 0; c < odds.size(); ++c)
            odds[c] -= std::log(c == top ? below_top : 1 + (below_top - std::exp(odds[c])));
        return odds;
    }
};

using label_input = std::decay_t<decltype(label)>;
using logits_input = std::decay_t<decltype(logits)>;

}  // namespace xloss::detail::XLOSS_ISA

namespace xloss::XLOSS_ISA {

/// 1 where the label has the highest score, and otherwise 0. Classes that tie share the 1, so scores that are
/// all equal count as guessing.
constexpr auto top_score(const formula auto& labels, const formula auto& scores) {
    return let(labels, scores, [](auto y, auto x) {
        return where(at(x, y) == max(x), 1 / sum(where(x == max(x), 1, 0)), 0);
    });
}

/// The metric "accuracy", of `label` and `logits` unless others are given.
template <formula Labels = decltype(label), formula Scores = decltype(logits)>
auto accuracy(const Labels& labels = label, const Scores& scores = logits) {
    return metric("accuracy", top_score(labels, scores));
}

/// The metric "top_`k`_accuracy": whether the label is among the `k` highest scores. Classes that tie share
/// the places that are left.
template <formula Labels = decltype(label), formula Scores = decltype(logits)>
auto top_k_accuracy(std::integral auto k, const Labels& labels = label, const Scores& scores = logits) {
    const std::size_t places = detail::positive_count("the k of top_k_accuracy", k);
    const auto share = let(labels, scores, static_cast<double>(places), [](auto y, auto x, auto most) {
        return clip((most - sum(where(x > at(x, y), 1, 0))) / sum(where(x == at(x, y), 1, 0)), 0, 1);
    });
    const auto is_number = let(scores, [](auto x) { return max(x) == max(x); });
    return metric("top_" + std::to_string(places) + "_accuracy", where(is_number, share, 0));
}

/// The metric "binary_accuracy": the share of the elements whose yes or no is right.
template <formula Targets = decltype(truth), formula Scores = decltype(logits)>
auto binary_accuracy(const Targets& targets = truth, const Scores& scores = logits) {
    constexpr double threshold = detail::form_of<Scores>.holds == kind::logits ? 0 : 0.5;
    return metric("binary_accuracy", mean(where(targets > 0.5, where(scores > threshold, 1, 0),
                                                where(scores <= threshold, 1, 0))));
}

/// The metric "precision". A class that is never predicted has 0.
template <detail::targets_input Targets = detail::label_input,
          detail::scores_input Scores = detail::logits_input>
auto precision(const Targets& /*targets*/ = label, const Scores& /*scores*/ = logits,
               average joins = average::macro) {
    return detail::make_row_metric<Targets, Scores>("precision", detail::f_score{0, joins});
}

/// The metric "recall". A class that never occurs has 0.
template <detail::targets_input Targets = detail::label_input,
          detail::scores_input Scores = detail::logits_input>
auto recall(const Targets& /*targets*/ = label, const Scores& /*scores*/ = logits,
            average joins = average::macro) {
    return detail::make_row_metric<Targets, Scores>("recall", detail::f_score{1, joins});
}

/// The metric "f1".
template <detail::targets_input Targets = detail::label_input,
          detail::scores_input Scores = detail::logits_input>
auto f1(const Targets& /*targets*/ = label, const Scores& /*scores*/ = logits,
        average joins = average::macro) {
    return detail::make_row_metric<Targets, Scores>("f1", detail::f_score{0.5, joins});
}

/// The metric "auc". With a label, logits are ranked by their softmax.
template <detail::targets_input Targets = detail::label_input,
          detail::scores_input Scores = detail::logits_input>
auto auc(const Targets& /*targets*/ = label, const Scores& /*scores*/ = logits) {
    return detail::make_row_metric<Targets, Scores>("auc", detail::roc_area{});
}

/// The values "confusion/`actual`/`predicted`": the weight of the rows of each pair of classes. One column of
/// `truth` has two classes. Each value has its curve in the summaries, so there may be at most 100 classes.
template <detail::targets_input Targets = detail::label_input,
          detail::scores_input Scores = detail::logits_input>
auto confusion_matrix(std::integral auto classes, const Targets& /*targets*/ = label,
                      const Scores& /*scores*/ = logits) {
    const std::size_t count = detail::positive_count("the classes of confusion_matrix", classes);
    if (count > 100)
        detail::fail("confusion_matrix has ", count, " classes, but takes at most 100. Use predict");
    return detail::make_row_metric<Targets, Scores>("confusion", detail::confusion_counts{count});
}

}  // namespace xloss::XLOSS_ISA
