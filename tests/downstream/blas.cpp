// The least that shows a build to have what heads need.

#include <xloss/head/openblas.hpp>

int main() {
    float a = 2, c = 0;
    using matrix = xloss::detail::blas_matrix<float>;
    xloss::detail::openblas::multiply(matrix::dense(&a, 1, 1), matrix::dense(&a, 1, 1),
                                      matrix::dense(&c, 1, 1), false);
    return c == 4 ? 0 : 1;
}
