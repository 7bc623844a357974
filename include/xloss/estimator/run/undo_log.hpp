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
        snapshot& copy = snapshots_[memory.data()];
        if (std::exchange(copy.is_open, true)) return;
        copy.bytes.assign(memory.begin(), memory.end());
        open_.emplace_back(memory.data(), &copy);
    }

    void commit() {
        for (const auto& [memory, copy] : open_) copy->is_open = false;
        open_.clear();
    }

    void roll_back() {
        for (const auto& [memory, copy] : open_) std::copy(copy->bytes.begin(), copy->bytes.end(), memory);
        commit();
    }

private:
    struct snapshot {
        std::vector<std::byte> bytes;
        bool is_open = false;
    };

    std::unordered_map<std::byte*, snapshot> snapshots_;
    std::vector<std::pair<std::byte*, snapshot*>> open_;
};

}  // namespace xloss::detail
