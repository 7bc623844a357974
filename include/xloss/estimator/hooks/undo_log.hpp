#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace xloss::detail {

/// Copies of memory that is about to change, to roll back to. Their buffers are reused after a commit.
class undo_log {
public:
    /// Only the first call for this memory since the last commit copies it.
    void keep(std::span<std::byte> memory) {
        record& kept = records_[memory.data()];
        if (std::exchange(kept.is_open, true)) return;
        kept.bytes.assign(memory.begin(), memory.end());
        open_.emplace_back(memory.data(), &kept);
    }

    void commit() {
        for (const auto& [memory, kept] : open_) kept->is_open = false;
        open_.clear();
    }

    void roll_back() {
        for (const auto& [memory, kept] : open_) std::copy(kept->bytes.begin(), kept->bytes.end(), memory);
        commit();
    }

private:
    struct record {
        std::vector<std::byte> bytes;
        bool is_open = false;
    };

    std::unordered_map<std::byte*, record> records_;
    std::vector<std::pair<std::byte*, record*>> open_;
};

}  // namespace xloss::detail
