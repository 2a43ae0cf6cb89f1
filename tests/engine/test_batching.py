"""Many clients on one engine. Order is forced by holding the model's thread, never by timing."""

import time
from dataclasses import replace
from random import Random
from threading import Event, Thread

import pytest
import torch

from midspan.core.completion import Trigger
from midspan.core.service import BusyError
from midspan.engine import scheduler, shared_contexts
from midspan.engine.admission import CANCELLED, STOPPED, TOO_LATE, Limits
from midspan.engine.shared_contexts import SharedContexts
from midspan.kernels.suite import TORCH
from tests.engine.shared_engine import (
    CPU,
    PATIENCE_S,
    STATIC,
    SharedEngine,
    cut_short,
    pipeline_of,
    request_in,
    until,
)

PREPARE = {"trigger": Trigger.PREPARE}


@pytest.fixture
def share(monkeypatch):
    """A pass waits for the last one's members however slow the machine, so packing is certain."""
    monkeypatch.setattr(scheduler, "MIN_GRACE_S", 10 * PATIENCE_S)
    opened = []

    def share(*pipelines, **options):
        opened.append(SharedEngine(*pipelines, **options))
        return opened[-1]

    yield share
    for shared in opened:
        shared.go_on()
        shared.service.close()


@pytest.fixture
def make(tiny, tmp_path):
    def make(family="modernbert", route=CPU, **options):
        adapter = tmp_path / "adapter" if family == "modernbert" else None
        return cut_short(pipeline_of(tiny(family), route, adapter, **options))

    return make


def together(shared, requests):
    """Each from a client of its own, all before the first pass."""
    futures = [shared.stall_on("0", requests[0])]
    futures += [shared.submit(str(i), request) for i, request in enumerate(requests[1:], 1)]
    shared.go_on(once_posted=len(requests) - 1)
    return [future.result(PATIENCE_S) for future in futures]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert (one.text, one.reason, one.alternatives) == (
            other.text,
            other.reason,
            other.alternatives,
        )
        assert one.confidence == pytest.approx(other.confidence, rel=1e-3, abs=1e-9)
        assert (one.cost.passes, one.cost.rows) == (other.cost.passes, other.cost.rows)


def record_choices(pipeline):
    """Cut short, many answers are empty. Every probability of every pass says more."""
    seen = {}

    def decoder(ask, text, *more):
        def noting(rows, questions):
            choices = ask(rows, questions)
            seen.setdefault(text, []).extend(x for one in choices for x in one[:2])
            return choices

        return pipeline.decoder(noting, text, *more)

    return replace(pipeline, decoder=decoder), seen


@pytest.mark.parametrize(
    ("family", "route", "packs"),
    [
        ("modernbert", CPU, True),
        ("modernbert", STATIC, True),
        ("dcoder", CPU, True),
        ("dcoder", STATIC, True),
        ("qwen2", CPU, True),
        ("qwen2", STATIC, False),
    ],
)
def test_batched_answers_equal_lone_ones(make, share, family, route, packs):
    rounds = [[request_in(i, line) for i in range(3)] for line in ("x = tot|", "x = total(|)")]
    expected, lone_choices = {}, {}
    for requests in zip(*rounds, strict=True):
        lone, seen = record_choices(make(family, route))
        expected |= {request: lone.complete(request) for request in requests}
        lone_choices |= seen

    pipeline, choices = record_choices(make(family, route))
    shared, asked = share(pipeline), 0
    for requests in rounds:
        found = together(shared, requests)
        assert_same(found, [expected[request] for request in requests])
        asked += sum(one.cost.passes + bool(one.cost.context_rows) for one in found)
    for text, numbers in lone_choices.items():
        assert choices[text] == pytest.approx(numbers, abs=1e-4)
    assert (shared.service.load().passes < asked) is packs
    assert not shared.engine.problems


@pytest.mark.parametrize("family", ["modernbert", "dcoder"])
def test_the_references_that_cache_nothing_are_served_too(make, share, family):
    pipeline, requests = make(family, cache=False), [request_in(0), request_in(1)]
    shared = share(pipeline)
    futures = [shared.submit("one", request) for request in requests]
    assert_same([f.result(PATIENCE_S) for f in futures], map(pipeline.complete, requests))


def test_warm_requests_share_every_pass(make, share):
    shared, requests = share(make()), [request_in(i) for i in range(4)]
    together(shared, requests)
    before = shared.service.load()
    found = together(shared, requests)
    after = shared.service.load()
    # The first request's first pass had begun when the others came.
    first, *others = (one.cost.passes for one in found)
    assert after.passes - before.passes == max(first, 1 + max(others))
    assert after.rows - before.rows == sum(one.cost.rows for one in found)


def test_a_lone_request_never_waits_for_company(make, share):
    """The grace here is longer than the test's patience."""
    shared = share(make())
    assert all(shared.answer("one", request_in(i)).cost.passes for i in range(2))


def test_without_batching_requests_run_one_by_one(make, share):
    shared = share(make(), batches=False)
    futures = [shared.stall_on("0", request_in(0)), shared.submit("1", request_in(1))]
    assert (shared.service.load().running, shared.service.load().waiting) == (1, 1)
    shared.go_on()
    passes = sum(1 + future.result(PATIENCE_S).cost.passes for future in futures)
    assert shared.service.load().passes == passes


@pytest.mark.parametrize("family", ["modernbert", "qwen2"])
@pytest.mark.parametrize("route", [CPU, STATIC], ids=["eager", "static"])
def test_a_client_gains_nothing_from_anothers_text(make, share, family, route):
    """Not its context, a patch from it, or its line's rows: even the cost would tell of them."""
    secret = request_in(4)
    guesses = [secret, replace(secret, prefix="y\n" + secret.prefix)]
    for guess in guesses:
        shared, expected = share(make(family, route)), make(family, route).complete(guess)
        first = shared.answer("owner", secret)
        found = shared.answer("other", guess)
        assert_same([found], [expected])
        assert found.cost.context_rows == expected.cost.context_rows
        again = shared.answer("owner", secret).cost
        assert again.context_rows + again.rows < first.cost.context_rows + first.cost.rows


def test_a_clients_own_context_is_patched_and_made_exact_at_rest(make, share):
    shared, request = share(make()), request_in(4)
    edited = replace(request, prefix="y\n" + request.prefix)
    whole = shared.answer("one", request).cost.context_rows
    assert 0 < shared.answer("one", edited).cost.context_rows < whole / 2
    assert shared.answer("one", replace(edited, **PREPARE)).cost.context_rows > whole
    assert_same([shared.answer("one", edited)], [make().complete(edited)])


def test_caches_stay_within_their_budget_and_the_longest_absent_client_goes_first(make, share):
    probe = share(make())
    probe.answer("one", request_in(0))
    budget = int(2.5 * probe.service.load().cache_bytes)
    shared = share(make(), limits=Limits(cache_bytes=budget))

    def was_cached(client):
        rows = shared.answer(client, request_in(0)).cost.context_rows
        assert 0 < shared.service.load().cache_bytes <= budget
        return not rows

    assert [*map(was_cached, "abacab")] == [False, False, True, False, True, False]


def test_a_causal_prompt_counts_against_the_budget(make, share):
    shared = share(make("qwen2"), limits=Limits(cache_bytes=1))
    first, second = (shared.answer("one", request_in(0)) for _ in range(2))
    assert_same([second], [first])
    assert shared.service.load().cache_bytes == 0


@pytest.mark.parametrize("family", ["modernbert", "qwen2"], ids=["context", "long prompt"])
def test_short_passes_run_between_the_layers_of_a_long_one(make, share, monkeypatch, family):
    monkeypatch.setattr(shared_contexts, "MAX_PACKED_ROWS", 25)
    pipeline = cut_short(make(family), passes=1)
    shared = share(pipeline)
    shared.answer("warm", request_in(0))
    if family == "qwen2":
        shared.answer("cold", request_in(4, **PREPARE))
    shared.service._scheduler._long_share_ends_s = 0
    cold = shared.stall_on("cold", request_in(4))
    shared.submit("warm", request_in(0))
    shared.go_on(once_posted=1)
    assert_same([cold.result(PATIENCE_S)], [cut_short(make(family), 1).complete(request_in(4))])
    until(lambda: shared.ended.count("cold") == 1 + (family == "qwen2"))
    assert shared.ended[-2:] == ["warm", "cold"]


def test_a_prefetch_under_way_gives_way_to_another_clients_request(make, share):
    shared = share(make())
    prefetch = shared.stall_on("resting", request_in(0, **PREPARE))
    shared.submit("typing", request_in(1))
    shared.go_on(once_posted=1)
    assert prefetch.result(PATIENCE_S).cost.context_rows
    until(lambda: len(shared.ended) == 2)
    assert shared.ended == ["typing", "resting"]


@pytest.mark.parametrize("fields", [{}, PREPARE], ids=["request", "prefetch"])
def test_a_context_pass_outlives_its_request_and_serves_the_next_key(make, share, fields):
    shared, cancel = share(make()), Event()
    first = shared.stall_on("one", request_in(0, **fields), cancel)
    cancel.set()
    second = shared.submit("one", request_in(0, "x = tota|"))
    shared.go_on(once_posted=1)
    assert first.result(PATIENCE_S).reason == CANCELLED
    cost = second.result(PATIENCE_S).cost
    assert cost.passes and not cost.context_rows


def test_clients_take_turns_at_context_passes(make, share, monkeypatch):
    served, get = [], SharedContexts.get
    monkeypatch.setattr(
        SharedContexts, "get", lambda *given: served.append(given[1]) or get(*given)
    )
    shared = share(make())
    shared.stall_on("greedy", request_in(0))
    for file in (1, 2):
        shared.submit("greedy", request_in(file))
    until(lambda: len(shared.service._scheduler._jobs) == 2)
    shared.submit("modest", request_in(4))
    shared.go_on(once_posted=3)
    until(lambda: len(shared.ended) == 4)
    assert served == ["greedy", "modest", "greedy", "greedy"]


@pytest.mark.parametrize("batches", [True, False], ids=["running", "queued"])
def test_waiting_requests_end_on_cancel_and_at_their_deadline(make, share, batches):
    shared, cancel = share(make(), batches=batches), Event()
    first = shared.stall_on("first", request_in(0))
    cancelled = shared.submit("cancelled", request_in(1), cancel)
    late = shared.submit("late", request_in(2, deadline_s=0.01))
    until(lambda: not batches or len(shared.service._scheduler._jobs) == 2)
    cancel.set()
    time.sleep(0.02)
    shared.go_on()
    reasons = [future.result(PATIENCE_S).reason for future in (cancelled, late)]
    assert reasons == [CANCELLED, TOO_LATE]
    assert shared.service.load().passes <= 1 + first.result(PATIENCE_S).cost.passes


def test_a_deadline_during_decoding_ends_it_after_the_pass(make, share):
    assert share(make()).answer("one", request_in(0, deadline_s=0)).cost.passes == 1


def test_cancelling_one_member_leaves_the_others_alone(make, share):
    shared, cancel, requests = share(make()), Event(), [request_in(i) for i in range(2)]
    together(shared, requests)
    expected = shared.answer("1", requests[1])
    cancelled = shared.stall_on("0", requests[0], cancel)
    other = shared.submit("1", requests[1])
    cancel.set()
    shared.go_on(once_posted=1)
    assert cancelled.result(PATIENCE_S).reason == CANCELLED
    assert_same([other.result(PATIENCE_S)], [expected])


def test_one_requests_fault_is_its_own(make, share):
    pipeline = make()

    def decoder(ask, text, *more):
        def spoiled(rows, questions):
            return ask([row._replace(token=10**6) for row in rows], questions)

        return pipeline.decoder(spoiled if "bad" in text.head else ask, text, *more)

    shared = share(replace(pipeline, decoder=decoder))
    together(shared, [request_in(i) for i in range(3)])
    first = shared.stall_on("0", request_in(0))
    bad, good = shared.submit("1", request_in(1, "bad|")), shared.submit("2", request_in(2))
    shared.go_on(once_posted=2)
    assert isinstance(bad.exception(PATIENCE_S), IndexError)
    assert first.result(PATIENCE_S).cost.passes and good.result(PATIENCE_S).cost.passes


def break_model(pipeline, error, times=10**6):
    model, left = pipeline.contexts._network.model, iter(range(times))

    def hidden(*arguments, plain=model.hidden):
        if next(left, None) is not None:
            raise error
        return plain(*arguments)

    model.hidden = hidden


def test_when_the_device_fails_every_request_moves_to_the_cpu_at_once(make, share):
    broken, requests = make(), [request_in(i) for i in range(3)]
    shared = share(broken, make())
    together(shared, requests)
    break_model(broken, RuntimeError("CUDA error: unspecified launch failure"))
    found = together(shared, requests)
    assert_same(found, [make().complete(request) for request in requests])
    [problem] = shared.engine.problems
    assert "the CPU took over" in problem and {one.notice for one in found} == {problem}


def test_running_out_of_memory_costs_the_caches_before_the_device(make, share):
    pipeline = make()
    shared = share(pipeline, make())
    shared.answer("old", request_in(0))
    break_model(pipeline, torch.OutOfMemoryError(), times=1)
    assert shared.answer("new", request_in(1)).cost.passes
    assert shared.engine.route.device == "cuda"
    assert shared.answer("old", request_in(0)).cost.context_rows


def test_a_packed_graph_that_disagrees_costs_the_packing(make, share):
    pipeline, requests = make(route=STATIC), [request_in(i) for i in range(2)]
    expected = [pipeline.complete(request) for request in requests]

    def wrong_when_packed(fused, activation):
        return TORCH.gated(fused, activation) * (torch.nan if len(fused) >= 64 else 1)

    shared = share(pipeline)
    for client, request in enumerate(requests):
        shared.answer(str(client), replace(request, **PREPARE))
    pipeline.contexts.kernels = replace(TORCH, gated=wrong_when_packed)
    assert_same(together(shared, requests), expected)
    [problem] = shared.engine.problems
    assert problem.startswith("passes are not packed")


def test_closing_ends_every_request_and_all_later_ones(make, share):
    shared = share(make(), limits=Limits(running=2))
    futures = [shared.stall_on("0", request_in(0))]
    futures += [shared.submit(str(i), request_in(i)) for i in (1, 2)]
    closing = Thread(target=shared.service.close)
    closing.start()
    assert [future.result(PATIENCE_S).reason for future in futures] == [STOPPED] * 3
    shared.go_on()
    closing.join()
    assert shared.answer("late", request_in(0)).reason == STOPPED
    until(lambda: not shared.service.load().running)


def test_a_flood_gets_answers_or_refusals_and_leaves_nothing_behind(make, share, monkeypatch):
    monkeypatch.setattr(scheduler, "MIN_GRACE_S", 0.001)
    limits = Limits(running=4, waiting=8, waiting_per_client=3, cache_bytes=300_000)
    shared, random = share(make(patches=False), limits=limits), Random(0)
    expected = [make().complete(request_in(file)).text for file in range(4)]
    taken, refused = [], 0
    for _ in range(300):
        file, cancel = random.randrange(4), Event()
        fields = random.choice([{}, {}, PREPARE, {"deadline_s": 0.01}])
        try:
            future = shared.submit(random.choice("abcdef"), request_in(file, **fields), cancel)
            taken.append((future, None if fields else file))
        except BusyError:
            refused += 1
        if random.random() < 0.2:
            cancel.set()
        time.sleep(random.random() / 500)
        load = shared.service.load()
        assert load.running <= 4 and load.waiting <= 8 and load.cache_bytes <= 300_000
    answers = [(future.result(PATIENCE_S), file) for future, file in taken]
    whole = [one.text == expected[i] for one, i in answers if i is not None and one.cost.passes]
    assert refused and whole and all(whole)
    assert (shared.service.load().running, shared.service.load().waiting) == (0, 0)
    assert shared.answer("a", request_in(0)).text == expected[0]
