#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <xloss/cpu/groups.hpp>
#include <xloss/kernel/ctc.hpp>

namespace xloss::detail::XLOSS_ISA {

/// CTC on a replica's groups. Of each live row it keeps only the columns that its group's transcript names,
/// and later their posteriors.
template <class T>
class ctc_scan final : public group_scan<T> {
    using lattice = ctc_lattice<T>;

public:
    /// Throws for a bad blank, or a bad symbol in a group that has a live row.
    ctc_scan(const checked_call& batch, const group_table<T>& groups, row_range rows, double blank,
             bool has_slopes)
        : batch_(batch),
          groups_(groups),
          first_group_(rows.first_group),
          first_row_(rows.begin),
          blank_(class_of(blank)),
          has_slopes_(has_slopes),
          is_live_(rows.size()),
          memory_(read_transcripts(rows)) {}

    static std::unique_ptr<group_scan<T>> make(const checked_call& batch, const group_table<T>& groups,
                                               row_range rows, double blank, bool has_slopes) {
        return std::make_unique<ctc_scan>(batch, groups, rows, blank, has_slopes);
    }

    void add(const T* terms, const T* weights, std::size_t first, std::size_t count, T* results) override {
        groups_.each_segment(first, count, [&](const segment& part) {
            sequence& s = open(part);
            for (std::size_t i = part.offset; i < part.offset + part.rows; ++i) {
                is_live_[first + i - first_row_] = weights[i] != 0;
                if (weights[i] != 0) gather(s, terms + i * batch_.width);
            }
            if (part.is_last && s.frames != 0) results[part.group - first_group_] = solve(s);
        });
    }

    void slopes(std::size_t first, std::size_t count, T* to) override {
        std::fill_n(to, count * batch_.width, T{0});
        groups_.each_segment(first, count, [&](const segment& part) {
            sequence& s = open(part);
            for (std::size_t i = part.offset; i < part.offset + part.rows; ++i) {
                if (is_live_[first + i - first_row_] != 0) scatter(s, to + i * batch_.width);
            }
        });
    }

private:
    struct sequence {
        std::size_t first_symbol, length;
        std::size_t place;       ///< of its frames in the memory
        std::size_t frames = 0;  ///< so far in this sweep
        T loss = 0;
    };

    std::size_t class_of(double blank) const {
        const auto width = static_cast<double>(batch_.width);
        if (batch_.rows != 0 && (blank < -width || blank >= width))
            fail("ctc's blank is ", blank, ", but the scores have ", batch_.width,
                 " classes, numbered from 0");
        return batch_.rows != 0 ? static_cast<std::size_t>(blank < 0 ? blank + width : blank) : 0;
    }

    /// Returns the size of the groups' frames. Without slopes, all share one place.
    std::size_t read_transcripts(row_range rows) {
        const array_argument& given = *batch_.transcript;
        const std::size_t longest = given.shape()[1];
        std::size_t size = 0;
        for (std::size_t group = rows.first_group; group < rows.end_group; ++group) {
            const std::size_t first = symbols_.size();
            const bool is_live = groups_.sizes()[group - rows.first_group] != 0;
            for (std::size_t j = 0; j < longest && is_live; ++j) {
                const std::int64_t symbol = integer_at(given, group * longest + j);
                if (symbol < 0 && given.type != dtype::u64) continue;
                symbols_.push_back(static_cast<std::size_t>(symbol));
                if (symbols_.back() >= batch_.width || symbols_.back() == blank_) fail_symbol(group, j);
            }
            const std::size_t length = symbols_.size() - first, place = has_slopes_ ? size : 0;
            sequences_.push_back({first, length, place});
            const std::size_t height = groups_.first_row(group + 1) - groups_.first_row(group);
            size = std::max(size, place + height * lattice::pitch_for(length));
        }
        return size;
    }

    [[noreturn, gnu::cold]] void fail_symbol(std::size_t group, std::size_t position) const {
        const bool is_blank = symbols_.back() == blank_;
        fail("transcript holds ", symbols_.back(), " at position ", position, " of ",
             row_of{batch_, group, true},
             is_blank ? ", which is the blank among the " : ", which is none of the ", batch_.width,
             " classes. Pad a transcript with negative numbers");
    }

    sequence& open(const segment& part) {
        sequence& s = sequences_[part.group - first_group_];
        if (part.position == 0) s.frames = 0;
        return s;
    }

    T* next_frame(sequence& s) const {
        return memory_.data() + s.place + s.frames++ * lattice::pitch_for(s.length);
    }

    void gather(sequence& s, const T* row) {
        T* const frame = next_frame(s);
        const std::size_t* const symbols = symbols_.data() + s.first_symbol;
        simd::lanes<T>(0).store(frame + lattice::pitch_for(s.length) - simd::lanes<T>::size);
        XLOSS_UNROLL_4
        for (std::size_t j = 0, length = s.length; j < length; ++j) frame[j] = row[symbols[j]];
        frame[s.length] = row[blank_];
    }

    T solve(sequence& s) {
        lattice paths({symbols_.data() + s.first_symbol, s.length}, memory_.data() + s.place, s.frames);
        s.loss = static_cast<T>(paths.forward());
        if (has_slopes_ && std::isfinite(s.loss)) paths.backward();
        return s.loss;
    }

    void scatter(sequence& s, T* row) {
        const T* const frame = next_frame(s);
        if (!std::isfinite(s.loss)) {
            row[blank_] = std::isnan(s.loss) ? s.loss : T{0};
            return;
        }
        const std::size_t* const symbols = symbols_.data() + s.first_symbol;
        XLOSS_UNROLL_4
        for (std::size_t j = 0, length = s.length; j < length; ++j) row[symbols[j]] -= frame[j];
        row[blank_] = -frame[s.length];
    }

    const checked_call& batch_;
    const group_table<T>& groups_;
    std::size_t first_group_, first_row_, blank_;
    bool has_slopes_;
    std::vector<std::size_t> symbols_;
    std::vector<sequence> sequences_;
    std::vector<std::uint8_t> is_live_;
    simd::scratch<T> memory_;
};

}  // namespace xloss::detail::XLOSS_ISA
