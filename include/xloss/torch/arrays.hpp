#pragma once

#include <cstddef>
#include <cstring>

#include <xloss/array/array.hpp>
#include <xloss/torch/tensor.hpp>

// Between the arrays of a batch and LibTorch's tensors.

namespace xloss {

/// A row-major copy of an array, as a tensor. A module may change it in place.
template <array A>
at::Tensor to_tensor(const A& elements) {
    using namespace detail;
    auto staged = stage_input(elements);
    at::Tensor copy = libtorch::allocate(staged.shape(), libtorch::scalar_type_of(dtype_of<element_t<A>>));
    if (copy.numel() != 0) {
        const std::size_t rank = staged.shape().rank(), width = rank == 0 ? 1 : staged.shape()[rank - 1];
        const strided_rows rows = staged.as_rows(axes_from(rank == 0 ? 0 : rank - 1), width);
        if (staged.footprint().dense) {
            std::memcpy(copy.data_ptr(), rows.data, copy.nbytes());
        } else {
            rows.pack(0, staged.shape().count() / width, copy.data_ptr());
        }
    }
    return copy;
}

/// A tensor, as it is.
inline at::Tensor to_tensor(at::Tensor tensor) { return tensor; }

/// A tensor's elements as an array, as for `in_memory`. The tensor must outlive the view. Throws unless it is
/// on the CPU and holds `T`s.
template <detail::storable T>
view<const T> as_view(const at::Tensor& tensor) {
    using namespace detail;
    libtorch::check_memory("the tensor of as_view", tensor);
    if (libtorch::dtype_from(tensor.scalar_type()) != dtype_of<T>) {
        fail("as_view was asked for ", libtorch::scalar_type_of(dtype_of<T>),
             " elements, but the tensor holds ", tensor.scalar_type());
    }
    return {static_cast<const T*>(tensor.data_ptr()), libtorch::layout_of(tensor).shape, tensor.strides()};
}

template <class T>
view<const T> as_view(const at::Tensor&& temporary) = delete;

}  // namespace xloss
