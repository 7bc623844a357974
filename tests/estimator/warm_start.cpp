#include <xloss/estimator.hpp>

#include "catch.hpp"
#include "storage/files.hpp"
#include "temporary_folder.hpp"

namespace warm_starts {
namespace {

namespace xl = xloss;
using Catch::Contains;
using names = std::vector<std::string>;

struct model {
    xt::xarray<float, xt::layout_type::column_major> body{{0, 0}, {0, 0}};
    std::vector<double> head{7, 7};
    std::int16_t count = 0;

    void variables(xl::variable_visitor& visit) {
        visit("body.weight", body);
        visit("head.weight", head);
        visit("count", count, xl::non_trainable);
    }

    std::vector<double> numbers() const {
        return {body(0, 0), body(0, 1), body(1, 0), body(1, 1), head[0], head[1], static_cast<double>(count)};
    }
};

/// A file that fits the model, until a test changes it.
struct saved {
    std::vector<xl::bfloat16> body{xl::bfloat16(1.0), xl::bfloat16(2.5), xl::bfloat16(-3.0),
                                   xl::bfloat16(4.0)};
    std::vector<xl::float16> head{xl::float16(0.5), xl::float16(-6.0)};
    std::vector<std::int64_t> count{-9};
    std::vector<xl::detail::stored_tensor> tensors{files::tensor("body.weight", {2, 2}, body),
                                                   files::tensor("head.weight", {2}, head),
                                                   files::tensor("count", {}, count)};
    temporary_folder folder;
    model filled;

    xl::load_report load(const xl::load_options& options = {}) {
        xl::detail::write_safetensors(folder.path() / "model.safetensors", tensors, {});
        return xl::load_weights(filled, folder.path(), options);
    }

    bool is_untouched() const { return filled.numbers() == model().numbers(); }
    bool is_filled() const { return filled.numbers() == std::vector<double>{1, 2.5, -3, 4, 0.5, -6, -9}; }
};

TEST_CASE_METHOD(saved, "16-bit weights widen silently") {
    CHECK(load().loaded == names{"body.weight", "head.weight", "count"});
    CHECK(is_filled());
}

TEST_CASE_METHOD(saved, "narrowing is asked for, and never overflows") {
    std::vector<double> wide{1, 2.5, -3, 1e300};
    tensors[0] = files::tensor("body.weight", {2, 2}, wide);
    CHECK_THROWS_WITH(load(), Contains("F64[2,2] and ours is F32[2,2]") && Contains(".narrow = true"));
    CHECK_THROWS_WITH(load({.narrow = true}), Contains("out of the range of F32"));
    wide[3] = 4 + 1e-12;
    count[0] = 40000;
    CHECK_THROWS_WITH(load({.narrow = true}), Contains("out of the range of I16"));
    CHECK(is_untouched());
    count[0] = -9;
    load({.narrow = true});
    CHECK(is_filled());
}

TEST_CASE_METHOD(saved, "the error for a prefix gives the option that renames it") {
    for (auto& each : tensors) each.header.name = "module." + each.header.name;
    CHECK_THROWS_WITH(load(), Contains(".rename = {{\"module.\", \"\"}}"));
    CHECK_THROWS_WITH(load({.allow_missing = true, .allow_extra = true}), Contains("none of the variables"));
    CHECK_THROWS_WITH(load({.rename = {{"module.", ""}, {"module.head.", "body."}}}),
                      Contains("would both fill"));
    load({.rename = {{"module.", ""}}});
    CHECK(is_filled());
}

TEST_CASE_METHOD(saved, "missing and extra tensors are asked for, and reported") {
    tensors[1].header.name = "pooler.weight";
    CHECK_THROWS_WITH(load(), Contains("no \"head.weight\"") && Contains(".allow_missing = true"));
    CHECK_THROWS_WITH(load({.allow_missing = true}),
                      Contains("\"pooler.weight\"") && Contains(".allow_extra = true"));
    CHECK(is_untouched());
    std::ostringstream text;
    text << load({.allow_missing = true, .allow_extra = true});
    CHECK(text.str() == "loaded 2 variables. Not loaded: head.weight. Unused in the file: pooler.weight");
}

TEST_CASE_METHOD(saved, "another head is skipped on request") {
    tensors[1] = files::tensor("head.weight", {4}, body);
    CHECK_THROWS_WITH(load(), Contains("BF16[4]") && Contains(".skip = {\"head.weight\"}"));
    CHECK_THROWS_WITH(load({.skip = {"haed."}}), Contains(".skip has \"haed.\""));
    const xl::load_report report = load({.skip = {"head."}});
    CHECK(report.kept == names{"head.weight"});
    CHECK(report.unused == report.kept);
    CHECK(filled.numbers() == std::vector<double>{1, 2.5, -3, 4, 7, 7, -9});
}

TEST_CASE_METHOD(saved, "a folder of shards is loaded by its index") {
    const auto load_with = [&](const std::string& second) {
        files::put(folder.path() / "model.safetensors.index.json",
                   R"({"weight_map": {"body.weight": "a", "count": "a", "head.weight": )" + second + "}}");
        xl::load_weights(filled, folder.path());
    };
    CHECK_THROWS_WITH(xl::load_weights(filled, folder.path()), Contains("Only safetensors files"));
    xl::detail::write_safetensors(folder.path() / "a", std::vector{tensors[0], tensors[2]}, {});
    CHECK_THROWS_AS(load_with("\"b\""), std::system_error);
    xl::detail::write_safetensors(folder.path() / "b", std::vector{tensors[1]}, {});
    CHECK_THROWS_WITH(load_with("\"./b\""), Contains("no file of its folder"));
    CHECK_THROWS_AS(load_with("3"), xl::damaged_file);
    CHECK(is_untouched());
    load_with("\"b\"");
    CHECK(is_filled());
}

}  // namespace
}  // namespace warm_starts
