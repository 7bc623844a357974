#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <xloss/array/layout.hpp>
#include <xloss/storage/safetensors_format.hpp>

namespace xloss::detail {

/// A named, dense array of any element type, with its axes in any order. Copies share the elements.
struct named_tensor {
    std::string name;
    dtype type;
    layout where;
    std::byte* data;
    std::shared_ptr<std::byte[]> owner{};  ///< null if the elements belong to something else, such as a model

    std::size_t count() const { return where.shape.count(); }
    std::span<std::byte> bytes() const { return {data, count() * size_of(type)}; }
    tensor_header header() const { return {name, type, {where.shape.begin(), where.shape.end()}}; }
    bool is_row_major() const {
        const merged_axes all = where.merge(axes_from(0), 1);
        return count() == 0 || (all.is_even() && all.stride == 1);
    }

    template <storable T>
    T& scalar() const {
        return *reinterpret_cast<T*>(data);
    }

    /// Copies out whole elements, from byte `offset` of their row-major order on.
    void read(std::size_t offset, std::span<std::byte> into) const {
        for_each_run(offset, into.size(),
                     [&](std::byte* run, std::size_t at, auto size) { std::memcpy(&into[at], run, size); });
    }

    /// Copies elements in, in the same way.
    void write(std::size_t offset, std::span<const std::byte> from) const {
        for_each_run(offset, from.size(),
                     [&](std::byte* run, std::size_t at, auto size) { std::memcpy(run, &from[at], size); });
    }

private:
    /// Covers `size` bytes of the row-major order with contiguous runs, and calls `visit(run, bytes before
    /// it, bytes in it)` for each.
    void for_each_run(std::size_t offset, std::size_t size, auto visit) const {
        if (size == 0) return;
        if (is_row_major()) return visit(data + offset, 0, size);
        const std::size_t width = size_of(type), last = where.shape.rank() - 1;
        const std::size_t stride = static_cast<std::size_t>(where.strides[last]) * width;
        for (std::size_t done = 0; done < size;) {
            const std::size_t element = (offset + done) / width;
            const std::size_t end =
                std::min(size, done + (where.shape[last] - element % where.shape[last]) * width);
            std::byte* const first = data + offset_of(element) * width;
            const auto along_row = [&](auto bytes) {
                for (std::size_t i = 0; done < end; done += width) visit(first + i++ * stride, done, bytes);
            };
            // A constant size spares floats a call to memcpy each.
            width == sizeof(float) ? along_row(std::integral_constant<std::size_t, sizeof(float)>{})
                                   : along_row(width);
        }
    }

    std::size_t offset_of(std::size_t element) const {
        std::size_t offset = 0;
        for (std::size_t axis = where.shape.rank(); axis-- > 0; element /= where.shape[axis]) {
            offset += element % where.shape[axis] * static_cast<std::size_t>(where.strides[axis]);
        }
        return offset;
    }
};

/// A row-major tensor that owns its elements, which start at 0.
inline named_tensor allocate_tensor(const tensor_header& header) {
    named_tensor made{header.name, header.type, row_major(header.shape), nullptr};
    made.owner.reset(made.data = new std::byte[made.count() * size_of(made.type)]());
    return made;
}

template <storable T>
named_tensor scalar_tensor(std::string name, T value) {
    named_tensor made = allocate_tensor({std::move(name), dtype_of<T>, {}});
    made.scalar<T>() = value;
    return made;
}

}  // namespace xloss::detail
