// Draws the picture in losses.md from the library's own output:
//
//     g++ -std=c++20 -Iinclude docs/loss_curves.cpp -o loss_curves && ./loss_curves >docs/loss_curves.svg

#include <cstddef>
#include <cstdio>
#include <string>
#include <vector>

#include <xloss/xloss.hpp>

namespace {

using namespace xloss;

constexpr int reach = 3, top = 4;      // the axes span [-reach, reach] and [0, top]
constexpr int unit = 60, margin = 45;  // in pixels
constexpr int panel_width = 2 * (reach * unit + margin), panel_height = top * unit + 2 * margin;

struct curve {
    const char* name;
    std::vector<double> values;
};

/// Where the curves are sampled.
const std::vector<double> points = [] {
    std::vector<double> x;
    for (int i = -20 * reach; i <= 20 * reach; ++i) x.push_back(i / 20.0);
    return x;
}();

curve trace(const char* name, const formula auto& f) {
    curve result{name, points};
    make_loss<reduction::NONE>(f)(pred = points, out = result.values);
    return result;
}

void draw_axes(const char* title, const char* x_label) {
    const char* const text = "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n";
    std::printf(text, reach * unit, -15, title);
    std::printf(text, reach * unit, top * unit + 36, x_label);
    for (int x = -reach; x <= reach; ++x) {
        std::printf("<path d='M%d 0V%d' stroke='#e4e4e4'/>", (x + reach) * unit, top * unit);
        std::printf(text, (x + reach) * unit, top * unit + 17, std::to_string(x).c_str());
    }
    for (int y = 0; y <= top; ++y) {
        std::printf("<path d='M0 %dH%d' stroke='#e4e4e4'/>", (top - y) * unit, 2 * reach * unit);
        std::printf(text, -12, (top - y) * unit + 4, std::to_string(y).c_str());
    }
}

void draw_panel(int place, const char* title, const char* x_label, int legend_x,
                const std::vector<curve>& curves) {
    const char* const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#333333"};
    std::printf("<g transform='translate(%d %d)'>\n", place * panel_width + margin, margin);
    draw_axes(title, x_label);
    for (std::size_t c = 0; c < curves.size(); ++c) {
        std::printf("<polyline fill='none' stroke='%s' stroke-width='2' points='", colours[c]);
        for (std::size_t i = 0; i < points.size(); ++i) {
            const double y = curves[c].values[i];
            if (y <= top) std::printf("%.1f,%.1f ", (points[i] + reach) * unit, (top - y) * unit);
        }
        std::printf("'/>\n<text x='%d' y='%zu' fill='%s'>%s</text>\n", legend_x, 18 + 17 * c, colours[c],
                    curves[c].name);
    }
    std::puts("</g>");
}

}  // namespace

int main() {
    std::printf(
        "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
        "font-size='13'>\n",
        2 * panel_width, panel_height);
    std::puts("<rect width='100%' height='100%' fill='white'/>");
    draw_panel(0, "Regression", "prediction - target", 105,
               {trace("mean_squared_error", mean_squared_error(0, pred)),
                trace("mean_absolute_error", mean_absolute_error(0, pred)), trace("huber", huber(0, pred)),
                trace("log_cosh", log_cosh(0, pred)), trace("pinball, tau = 0.8", pinball(0, pred, 0.8))});
    draw_panel(1, "Classification, with a target of 1", "score or logit", 175,
               {trace("squared_hinge", squared_hinge(1, pred)), trace("hinge", hinge(1, pred)),
                trace("binary_crossentropy", binary_crossentropy(1, as_logits(pred))),
                trace("binary_focal_crossentropy", binary_focal_crossentropy(1, as_logits(pred)))});
    std::puts("</svg>");
}
