// A shared library, and the only file of this example that compiles kernels.

#include "losses.hpp"

#include <sstream>
#include <stdexcept>

#include <xloss/xloss.hpp>

namespace xl = xloss;

xl::any_loss<> loss_from_config(const std::string& config) {
    std::istringstream words(config);
    std::string name;
    double number = 0;
    const bool has_number = words >> name >> number && words.eof();

    if (config == "mse") return make_loss(mean_squared_error(xl::truth, xl::pred));
    if (name == "huber" && has_number) return make_loss(huber(xl::truth, xl::pred, number));
    if (name == "pinball" && has_number) return make_loss(pinball(xl::truth, xl::pred, number));
    throw std::invalid_argument("no loss is called \"" + config +
                                "\": write mse, huber DELTA or pinball QUANTILE");
}
