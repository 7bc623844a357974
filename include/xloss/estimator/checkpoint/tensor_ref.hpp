#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <xloss/array/layout.hpp>
#include <xloss/storage/safetensors_format.hpp>

namespace xloss::detail {

/// A named array of any element type that fills its memory, with its axes in any order.
struct tensor_ref {
    std::string name;
    dtype type;
    layout where;
    std::byte* data;

    std::size_t count() const { return where.shape.count(); }
    std::span<std::byte> bytes() const { return {data, count() * size_of(type)}; }
    tensor_header header() const { return {name, type, {where.shape.begin(), where.shape.end()}}; }
    bool is_row_major() const { return count() == 0 || where.merged_stride(0, where.shape.rank(), 1) == 1; }

    /// Copies out whole elements, from byte `offset` of their row-major order on.
    void read(std::size_t offset, std::span<std::byte> into) const {
        for_each_run(offset, into.size(),
                     [&](std::byte* run, std::size_t at, auto size) { std::memcpy(&into[at], run, size); });
    }

    /// Copies them in.
    void write(std::size_t offset, std::span<const std::byte> from) const {
        for_each_run(offset, from.size(),
                     [&](std::byte* run, std::size_t at, auto size) { std::memcpy(run, &from[at], size); });
    }

private:
    /// Calls `visit(memory, bytes before it, bytes)` for runs that cover `size` bytes of the row-major order.
    void for_each_run(std::size_t offset, std::size_t size, auto visit) const {
        if (size == 0) return;
        if (is_row_major()) return visit(data + offset, 0, size);
        const std::size_t width = size_of(type), last = where.shape.rank() - 1;
        const std::size_t stride = static_cast<std::size_t>(where.strides[last]) * width;
        for (std::size_t done = 0; done < size;) {
            const std::size_t element = (offset + done) / width;
            const std::size_t end =
                std::min(size, done + (where.shape[last] - element % where.shape[last]) * width);
            std::byte* const first = data + place_of(element) * width;
            const auto along_row = [&](auto bytes) {
                for (std::size_t i = 0; done < end; done += width) visit(first + i++ * stride, done, bytes);
            };
            // A constant size spares floats a call to memcpy each.
            width == sizeof(float) ? along_row(std::integral_constant<std::size_t, sizeof(float)>{})
                                   : along_row(width);
        }
    }

    std::size_t place_of(std::size_t element) const {
        std::size_t place = 0;
        for (std::size_t axis = where.shape.rank(); axis-- > 0; element /= where.shape[axis]) {
            place += element % where.shape[axis] * static_cast<std::size_t>(where.strides[axis]);
        }
        return place;
    }
};

/// One number as a tensor.
template <storable T>
tensor_ref number_tensor(std::string name, T& number) {
    return {std::move(name), dtype_of<T>, {}, reinterpret_cast<std::byte*>(&number)};
}

/// A row-major tensor that owns its elements, which start at 0.
class owned_tensor {
public:
    explicit owned_tensor(const tensor_header& header)
        : name_(header.name),
          type_(header.type),
          shape_(header.shape),
          bytes_(shape_.count() * size_of(type_)) {}

    tensor_ref ref() { return {name_, type_, row_major(shape_), bytes_.data()}; }

private:
    std::string name_;
    dtype type_;
    shape shape_;
    std::vector<std::byte> bytes_;
};

}  // namespace xloss::detail
