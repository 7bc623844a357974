#include <vector>

#include "fixtures.hpp"

using namespace loss_test;

namespace {

constexpr auto identity = sum(pred);

auto rows(auto& array, std::size_t begin, std::size_t end) { return xt::view(array, xt::range(begin, end)); }

}  // namespace

TEST_CASE("micro-batches with unequal token counts give the one-device loss and gradient") {
    const floats x = random_floats({7, 4, 5}, 1);
    const ints y = random_ints({7, 4}, 6, 2) - 1;
    const std::vector<std::size_t> cuts{0, 3, 3, 6, 7};
    floats expected = x, g = x;
    const auto loss = xl::make_loss(entropy);
    const double value = loss(label = y, logits = x, xl::ignore_label = -1, grad(logits) = expected);

    const auto step = loss.count([&](auto add) {
        for (std::size_t i = 1; i < cuts.size(); ++i)
            add(label = rows(y, cuts[i - 1], cuts[i]), xl::ignore_label = -1);
    });
    CHECK(step.divisor() == xt::sum(xt::cast<double>(y >= 0))());
    CHECK(step.divisor() == loss.count(label = y, xl::ignore_label = -1).divisor());
    xl::share total;
    for (std::size_t i = 1; i < cuts.size(); ++i) {
        const auto part = [&](auto& array) { return rows(array, cuts[i - 1], cuts[i]); };
        total += loss(step, label = part(y), logits = part(x), xl::ignore_label = -1, grad(logits) = part(g));
    }
    CHECK(step.reduce(total) == value);
    CHECK(same_bits(g, expected));
}

TEST_CASE("a step counted on a strategy shards each of its calls") {
    const floats y = random_floats({9, 3}, 1), p = random_floats({9, 3}, 2),
                 w = xt::abs(random_floats({9}, 3)) / 3;
    floats expected = p, g = p;
    const double value = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(squares)(truth = y, pred = p, weight = w,
                                                                        grad(pred) = expected);

    mirrored replicas{4};
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT, mirrored>(squares);
    const auto step = loss.count(replicas, weight = w);
    const auto part = [&](std::size_t begin, std::size_t end) {
        return loss(step, truth = rows(y, begin, end), pred = rows(p, begin, end),
                    weight = rows(w, begin, end), grad(pred) = rows(g, begin, end));
    };
    CHECK(step.reduce(part(0, 7) + part(7, 9)) == value);
    CHECK(same_bits(g, expected));
}

TEST_CASE("shares that do not fit their step throw") {
    const floats p = xt::ones<float>({2, 3, 1});
    const ints kept{1, 0};
    const auto loss = xl::make_loss(identity);
    const auto step = loss.count(pred = p, mask = kept), other = loss.count(pred = p, mask = kept);
    const xl::share share = loss(step, pred = p, mask = kept);
    CHECK(step.reduce(share) == 1);
    CHECK_THROWS_WITH(share + loss(other, pred = p, mask = kept), Contains("loss.count("));
    CHECK_THROWS_WITH(step.reduce(share + share), Contains("cover 12 rows"));
    CHECK_THROWS_WITH(step.reduce(loss(step, pred = p)), Contains("count as 6") && Contains("count as 3"));
    // A mask on whole sequences does not tell how many rows they have.
    const auto blind = loss.count(mask = kept);
    CHECK_THROWS_WITH(blind.reduce(loss(blind, pred = p, mask = kept)), Contains("their step has 2 rows"));

    mirrored replicas{2};
    const auto shared = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(identity);
    CHECK_THROWS_WITH(replicas.run([&](auto& replica) {
        xl::share total = shared(replica, pred = p);
        total += shared(replica, pred = p);
    }),
                      Contains("sum of means") && Contains("loss.count("));
}

TEST_CASE("reduce throws unless it gets each counted micro-batch once") {
    const floats p{3, 3};
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(identity);
    mirrored replicas{2};
    xl::running_mean epoch;
    // Each replica counts two micro-batches, and adds `first` or `second` shares.
    const auto reduced = [&](int first, int second) {
        double value = 0;
        replicas.run([&](auto& replica) {
            const auto step = loss.count(replica, [&](auto add) { add(pred = p), add(pred = p); });
            xl::share total;
            for (int i = 0; i < (replica.index() == 0 ? first : second); ++i) total += loss(step, pred = p);
            if (replica.index() == 0) value = step.reduce(total, epoch);
            if (replica.index() != 0) step.reduce(total);
        });
        return value;
    };
    CHECK_THROWS_WITH(reduced(2, 1), Contains("cover 6 rows") && Contains("step has 8 rows"));
    CHECK_THROWS_WITH(reduced(0, 2), Contains("cover 4 rows"));
    CHECK_THROWS_WITH(reduced(0, 0), Contains("cover 0 rows"));
    CHECK_THROWS_WITH(reduced(3, 2), Contains("cover 10 rows"));
    CHECK(reduced(2, 2) == 3);
    CHECK(epoch.value() == 3);
    CHECK(epoch.count() == 8);
}

TEST_CASE("a micro-batch may be left out only if none of its rows count") {
    const floats p{4, 4};
    const ints real{1, 1}, padding{0, 0};
    const auto loss = xl::make_loss(identity);
    const auto step = loss.count(mask = ints{1, 1, 0, 0});
    CHECK(step.reduce(loss(step, pred = p, mask = real)) == 4);
    CHECK_THROWS_WITH(step.reduce(loss(step, pred = p, mask = padding)), Contains("every micro-batch"));
}

TEST_CASE("shares whose divisor is not counted add without a step") {
    const floats p{1, 2};
    mirrored replicas{2};
    std::vector<double> found(2);
    replicas.run([&](auto& replica) {
        const auto summed = xl::make_loss<SUM, mirrored>(identity);
        const auto fixed = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(identity);
        const double total = replica.reduce(summed(replica, pred = p) + summed(replica, pred = p));
        const double mean = replica.reduce(fixed(replica, pred = p, xl::global_batch = 8) +
                                           fixed(replica, pred = p, xl::global_batch = 8));
        if (replica.index() == 0) found = {total, mean};
    });
    CHECK(found == std::vector{12.0, 1.5});
}

TEST_CASE("each head keeps its own divisor") {
    const floats p{6, 6, 6, 6, 6, 6};
    const ints side{0, 0, 0, 0, 1, 1};
    floats g = xt::zeros<float>({6});
    mirrored replicas{4};
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(identity);
    std::vector<double> found(4);
    replicas.run([&](auto& replica) {
        const auto mine = replica.shard(6);
        const auto main_step = loss.count(replica, pred = mine.of(p)),
                   side_step = loss.count(replica, mask = mine.of(side));
        const auto main_share = loss(main_step, pred = mine.of(p), add_grad(pred) = mine.of(g));
        const auto side_share =
            loss(side_step, pred = mine.of(p), mask = mine.of(side), add_grad(pred) = mine.of(g));
        found[replica.index()] = main_step.reduce(main_share) + side_step.reduce(side_share);
    });
    CHECK(found == std::vector(4, 12.0));
    CHECK(xt::allclose(g, 1.0 / 6 + side / 2.0));
}

TEST_CASE("a penalty counts once, however many replicas there are") {
    const std::size_t count = GENERATE(1U, 2U, 8U);
    const floats w = random_floats({3, 5}, 1);
    const auto penalty = xl::make_loss<SUM, mirrored>(xl::l1_penalty(pred, 0.5) + xl::l2_penalty(pred, 0.25));
    std::vector<floats> gradients(count, xt::zeros_like(w));
    std::vector<double> found(count);
    mirrored replicas{count};
    replicas.run([&](auto& replica) {
        floats& g = gradients[replica.index()];
        found[replica.index()] = replica.reduce(penalty(xl::once(replica), pred = w, add_grad(pred) = g));
        replica.all_reduce(g);
    });
    CHECK(found == std::vector(count, xt::sum(0.5 * xt::abs(w) + 0.25 * w * w)()));
    for (const floats& g : gradients) CHECK(g == floats(0.5 * xt::sign(w) + 0.5 * w));
}

TEST_CASE("replicas may share a fresh view or a lazy expression") {
    const floats table = random_floats({8, 4}, 1);
    const auto columns = xt::view(table, xt::all(), xt::range(1, 3));
    const auto doubled = table + table;
    const auto loss = xl::make_loss<SUM, mirrored>(identity);
    std::vector<double> found(4);
    mirrored replicas{4};
    replicas.run([&](auto& replica) {
        found[replica.index()] = replica.reduce(loss(xl::once(replica), pred = columns) +
                                                loss(replica, pred = replica.shard(8).of(doubled)));
    });
    CHECK(found == std::vector(4, double{xt::sum(columns)() + xt::sum(doubled)()}));
}

TEST_CASE("a running mean counts each row once") {
    const std::vector<floats> steps{{1, 1, 1, 1}, {11}};
    xl::running_mean local, summed, sharded;
    CHECK(local.value() == 0);
    mirrored replicas{3};
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(identity);
    std::vector<xl::running_mean> each(3);
    for (const floats& p : steps) {
        xl::make_loss(identity)(pred = p, xl::running = local);
        xl::make_loss<SUM>(identity)(pred = p, xl::running = summed);
        loss(replicas, pred = p, xl::global_batch = 64, xl::running = sharded);
        replicas.run([&](auto& replica) {
            replica.reduce(loss(replica, pred = replica.shard(p.size()).of(p)), each[replica.index()]);
        });
    }
    for (const auto& mean : {local, summed, sharded, each[0], each[2]}) {
        CHECK(mean.value() == 3);
        CHECK(mean.count() == 5);
    }
}

TEST_CASE("an averaging one_device loss throws inside run") {
    const floats p{1, 2};
    mirrored replicas{2};
    CHECK_THROWS_WITH(replicas.run([&](auto&) { xl::make_loss(identity)(pred = p); }),
                      Contains("inside run") && Contains("SUM_OVER_GLOBAL_BATCH"));
    CHECK_THROWS_WITH(replicas.run([&](auto&) { (void)xl::make_loss(identity).count(pred = p); }),
                      Contains("inside run"));
    CHECK_NOTHROW(replicas.run([&](auto&) { xl::make_loss<SUM>(identity)(pred = p); }));
    CHECK(xl::make_loss(identity)(pred = p) == 1.5);
}
