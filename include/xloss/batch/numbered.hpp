#pragma once

#include <cstddef>
#include <iterator>
#include <utility>

namespace xloss::detail {

/// An iterator over `source[0]`, `source[1]` and so on, which are made on demand.
template <class Source>
class number_iterator {
public:
    using iterator_category = std::input_iterator_tag;
    using value_type = decltype(std::declval<const Source&>()[0]);
    using reference = value_type;
    using difference_type = std::ptrdiff_t;

    constexpr number_iterator() = default;
    constexpr number_iterator(const Source& source, std::size_t number) : source_(&source), number_(number) {}

    constexpr value_type operator*() const { return (*source_)[number_]; }
    constexpr number_iterator operator++(int) { return {*source_, number_++}; }
    constexpr number_iterator& operator++() {
        ++number_;
        return *this;
    }
    friend constexpr bool operator==(number_iterator, number_iterator) = default;

private:
    const Source* source_ = nullptr;
    std::size_t number_ = 0;
};

/// `source[first]` to `source[end - 1]`. It keeps a copy of the source, so it may come from a temporary.
template <class Source>
class numbered {
public:
    constexpr numbered(const Source& source, std::size_t first, std::size_t past)
        : source_(source), first_(first), end_(past) {}

    constexpr number_iterator<Source> begin() const { return {source_, first_}; }
    constexpr number_iterator<Source> end() const { return {source_, end_}; }
    constexpr std::size_t size() const { return end_ - first_; }
    constexpr bool empty() const { return end_ == first_; }

private:
    Source source_;
    std::size_t first_;
    std::size_t end_;
};

}  // namespace xloss::detail
