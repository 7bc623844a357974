#include <cstdio>
#include <exception>
#include <stdexcept>

#include "gan.hpp"

int main(int argc, char** argv) try {
    if (argc != 2) throw std::invalid_argument("usage: gan MODEL_DIR");
    const layers::matrix made = gan::train_and_generate(2, {.model_dir = argv[1]});
    std::printf("the generated points have their mean at (%.2f, %.2f)\n", made.col(0).mean(),
                made.col(1).mean());
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
