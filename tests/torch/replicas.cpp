#include <algorithm>
#include <atomic>
#include <cmath>
#include <random>
#include <vector>

#include "../strategy/fake_framework.hpp"
#include "uneven_batch.hpp"

namespace {

using Catch::Contains;
using torch::Tensor;
using xl::label, xl::logits, xl::strategy::mirrored;

/// Whether `holds(replica)` on each of `count` replicas. Catch2's assertions are for one thread.
bool on_all(int count, auto holds) {
    mirrored replicas{count};
    std::atomic<int> passed = 0;
    replicas.run([&](auto& replica) { passed += holds(replica); });
    return passed == count;
}

TEST_CASE("mirrored replicas match one device, with empty shards too") {
    const uneven_batch batch(5);
    const int count = GENERATE(1, 2, 3, 8);
    CHECK(on_all(count, [&](auto& replica) { return batch.step_matches(replica); }));
}

TEST_CASE("the scores' gradient has the same bits however they are sharded") {
    const auto& loss = uneven_batch::loss<mirrored>;
    const Tensor x = leaf(torch::randn({5, 19})), whole = leaf(x), y = torch::randint(19, {5});
    mirrored one{1};
    const Tensor expected = loss(one, label = y, logits = whole);
    expected.backward();

    CHECK(on_all(8, [&](auto& replica) {
        const xl::shard mine = replica.shard(5);
        const auto share = loss(replica, label = mine.of(y), logits = mine.of(x));
        share.backward();
        return static_cast<float>(replica.reduce(share)) == expected.item<float>();
    }));
    CHECK(x.grad().equal(whole.grad()));
}

TEST_CASE("a strategy shards tensors for you") {
    const uneven_batch batch(5);
    const auto model = batch.copy_of_model();
    mirrored replicas{8};
    const Tensor value = batch.call<mirrored>(replicas, model, {5, 0, 1});
    value.backward();
    CHECK(batch.matches(value.item<double>(), model));
}

TEST_CASE("a framework that averages its ranks' gradients gets one device's") {
    using framework = fake_framework<xl::strategy::averaged>;
    const uneven_batch batch(3);
    std::atomic<int> passed = 0;
    framework ranks(4);
    ranks.launch([&](auto& replica) {
        const auto model = batch.copy_of_model();
        const auto share = batch.call<framework::strategy>(replica, model, {3, replica.index(), 4});
        share.backward();
        for (const Tensor& parameter : model) {
            std::span gradient(parameter.grad().data_ptr<float>(),
                               static_cast<std::size_t>(parameter.numel()));
            ranks.exchange(replica, gradient);
        }
        passed += batch.matches(replica.reduce(share), model);
    });
    CHECK(passed == 4);
}

TEST_CASE("micro-batches accumulate to one device's gradients") {
    const uneven_batch batch(7);
    CHECK(on_all(2, [&](auto& replica) {
        const auto model = batch.copy_of_model();
        const std::vector<xl::shard> parts{{7, 2 * replica.index(), 4}, {7, 2 * replica.index() + 1, 4}};
        const auto step = batch.loss<mirrored>.count(replica, [&](auto add) {
            for (const xl::shard& part : parts) {
                add(label = part.of(batch.y), xl::ignore_label = -100, xl::class_weight = batch.classes);
            }
        });
        const xl::torch_share total =
            batch.call<mirrored>(step, model, parts[0]) + batch.call<mirrored>(step, model, parts[1]);
        total.backward({.scale = 3, .retain_graph = true});
        total.backward();
        xl::all_reduce_gradients(replica, model);
        xl::running_mean epoch;
        return batch.matches(step.reduce(total, epoch), model, 4);
    }));
}

TEST_CASE("a plan's parts cut tensors too") {
    const xl::batch_plan plan(5, xl::global_batch_size{5});
    CHECK(on_all(2, [&](auto& replica) {
        const Tensor mine = plan[0].for_replica(replica).of(torch::arange(5));
        return mine.equal(replica.index() == 0 ? torch::arange(3) : torch::arange(3, 5));
    }));
}

TEST_CASE("count takes the shape of the rows from any input") {
    const auto loss = xl::for_torch<torch::kFloat>(xl::make_loss(mean(xl::truth * xl::pred)));
    CHECK(loss.count(xl::truth = torch::zeros({3, 4, 2}, torch::kBool)).divisor() == 12);
}

TEST_CASE("two losses share a backward pass, and a penalty counts once") {
    static constexpr xl::input<"weights"> weights;
    const auto decay = xl::for_torch<torch::kFloat>(
        xl::make_loss<xl::reduction::SUM, mirrored>(xl::l2_penalty(weights, 0.25)));
    uneven_batch batch(5);
    const Tensor expected = 0.25 * batch.reference[1].square().sum();
    expected.backward();
    batch.expected = batch.expected + expected;

    CHECK(on_all(3, [&](auto& replica) {
        const auto model = batch.copy_of_model();
        const auto fit = batch.call<mirrored>(replica, model, replica.shard(5));
        const auto penalty = decay(xl::once(replica), weights = model[1]);
        xl::backward({fit, penalty});
        xl::all_reduce_gradients(replica, model);
        const double value = replica.reduce(fit);
        return batch.matches(value + replica.reduce(penalty), model);
    }));
}

TEST_CASE("all_reduce_gradients handles missing, tied and 16-bit gradients") {
    CHECK(on_all(3, [](auto& replica) {
        const Tensor unused = leaf(torch::ones(2)), rare = leaf(unused),
                     tied = leaf(unused.to(torch::kBFloat16));
        tied.sum().backward();
        if (replica.index() == 1) rare.sum().backward();
        xl::all_reduce_gradients(replica, {unused, tied, rare, tied});
        return !unused.grad().defined() && rare.grad().equal(rare) && tied.grad().equal(3 * tied);
    }));
}

TEST_CASE("gradients that autograd stores in one buffer are each summed once") {
    const int count = GENERATE(1, 2, 4);
    const Tensor x = torch::arange(15.0).view({5, 3});
    // The second model's gradients share their buffer only on a shard of one row.
    const auto models = [](const Tensor& rows, const std::vector<Tensor>& p) {
        return rows.mm(p[0].view({3, 2}) + p[1].view({3, 2})).square().sum() +
               (rows + p[2].view({1, -1}) + p[3].view({1, -1})).square().sum();
    };
    const auto parameters = [] {
        return std::vector{leaf(torch::ones(6)), leaf(torch::ones(6)), leaf(torch::ones(3)),
                           leaf(torch::ones(3))};
    };
    const std::vector<Tensor> whole = parameters();
    models(x, whole).backward();
    REQUIRE(whole[0].grad().is_alias_of(whole[1].grad()));

    CHECK(on_all(count, [&](auto& replica) {
        const std::vector<Tensor> mine = parameters();
        models(replica.shard(5).of(x), mine).backward();
        xl::all_reduce_gradients(replica, mine);
        return std::equal(mine.begin(), mine.end(), whole.begin(),
                          [](const Tensor& a, const Tensor& b) { return a.grad().equal(b.grad()); });
    }));
}

TEST_CASE("gradients may overlap anything, differently on each replica") {
    for (unsigned seed = 0; seed < 40; ++seed) {
        // Parameters and gradients are random views of one buffer: expanded, interleaved, negated or apart.
        const auto model_of = [&](std::size_t replica) {
            std::mt19937_64 random(4 * seed + replica);
            const Tensor memory = torch::arange(24.0) + static_cast<int>(replica);
            const auto any_view = [&] {
                const auto stride = static_cast<std::int64_t>(random() % 4),
                           offset = static_cast<std::int64_t>(random() % 18);
                return memory.as_strided({3}, {stride}, offset).detach();
            };
            std::vector<Tensor> model{any_view(), any_view(), any_view()};
            for (Tensor& p : model)
                p.mutable_grad() = random() % 8 == 0 ? any_view()._neg_view() : any_view();
            return model;
        };
        CAPTURE(seed);
        CHECK(on_all(3, [&](auto& replica) {
            const auto mine = model_of(replica.index()), before = model_of(replica.index());
            xl::all_reduce_gradients(replica, mine);
            bool right = true;
            for (std::size_t i = 0; i < mine.size(); ++i) {
                const Tensor expected = model_of(0)[i].grad() + model_of(1)[i].grad() + model_of(2)[i].grad();
                right &= mine[i].grad().equal(expected) && mine[i].equal(before[i]);
            }
            return right;
        }));
    }
}

TEST_CASE("gradients that are separate views of one bucket are summed in it") {
    CHECK(on_all(2, [](auto& replica) {
        const Tensor bucket = torch::ones({3, 2}), a = leaf(torch::zeros(3)), b = leaf(a);
        a.mutable_grad() = bucket.select(1, 0);
        b.mutable_grad() = bucket.select(1, 1);
        xl::all_reduce_gradients(replica, {a, b});
        return bucket.equal(torch::full({3, 2}, 2.0));
    }));
}

TEST_CASE("broadcast_parameters copies the bits of any dtype and layout") {
    const auto dtype = GENERATE(torch::kBool, torch::kUInt8, torch::kInt16, torch::kInt32, torch::kLong,
                                torch::kHalf, torch::kFloat, torch::kComplexDouble);
    const auto buffers_of = [&](std::size_t replica) {
        const Tensor table = (torch::arange(15) % static_cast<int>(replica + 2)).to(dtype).view({3, 5});
        return std::vector{table.t(),
                           table[1],
                           table[0][2].clone(),
                           table[2].clone().expand({4, 5}),
                           torch::empty({0, 2}, dtype),
                           torch::tensor(replica == 0 ? -0.0 : 1.0)};
    };
    CHECK(on_all(3, [&](auto& replica) {
        const auto mine = buffers_of(replica.index()), first = buffers_of(0);
        xl::broadcast_parameters(replica, mine);
        return std::equal(mine.begin(), mine.end(), first.begin(), torch::equal) &&
               std::signbit(mine.back().template item<float>());
    }));
}

TEST_CASE("replicas whose modules differ throw") {
    mirrored replicas{2};
    const auto broadcast = [&](const std::vector<Tensor>& second) {
        const std::vector first{torch::zeros({2, 3}), torch::ones({2, 3})};
        replicas.run(
            [&](auto& replica) { xl::broadcast_parameters(replica, replica.index() == 0 ? first : second); });
    };
    const Tensor a = torch::zeros({2, 3});
    CHECK_THROWS_WITH(broadcast({a, a.t().clone()}),
                      Contains("Float [2, 3] on one replica and Float [3, 2]"));
    CHECK_THROWS_WITH(broadcast({a, a.to(torch::kInt32)}), Contains("Int [2, 3] on another"));
    CHECK_THROWS_WITH(broadcast({a, a.detach()}), Contains("tensor 0 shares memory on replica 1"));
    CHECK_THROWS_WITH(replicas.run([](auto& replica) {
        const Tensor p = leaf(torch::ones(2));
        xl::all_reduce_gradients(replica, {p, replica.index() == 0 ? p : leaf(p)});
    }),
                      Contains("whether parameter 1 is tied"));
}

TEST_CASE("mistakes on replicas throw") {
    const uneven_batch batch(5);
    mirrored replicas{2};
    const auto all_reduce = [&](auto parameters) {
        replicas.run([&](auto& replica) { xl::all_reduce_gradients(replica, parameters()); });
    };
    CHECK_THROWS_WITH(all_reduce([&] { return batch.reference; }), Contains("each needs its own buffer"));
    CHECK_THROWS_WITH(
        all_reduce([] {
            const Tensor table = leaf(torch::ones({3, 2}));
            F::embedding(torch::tensor({1}), table, F::EmbeddingFuncOptions().sparse(true)).sum().backward();
            return table;
        }),
        Contains("sparse"));

    const auto run = [&](auto use) {
        replicas.run([&](auto& replica) {
            use([&] { return batch.call<mirrored>(replica, batch.copy_of_model(), replica.shard(5)); });
        });
    };
    CHECK_THROWS_WITH(run([](auto share) { (share() + share()).backward(); }), Contains("counted apart"));
    CHECK_THROWS_WITH(run([](auto share) {
                          const torch::NoGradGuard no_grad;
                          share().backward();
                      }),
                      Contains("no backward pass"));
    CHECK_THROWS_WITH(run([](auto share) { share().backward({.scale = 1e39}); }), Contains("overflow"));
    CHECK_THROWS_WITH(xl::shard(4, 0, 2).of(batch.x), Contains("the first axis must have 4"));
}

}  // namespace
