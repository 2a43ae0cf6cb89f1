from midspan.engine.decoding.writer import Acceptance, Draft, Source, mask_gain, plan_tree

TIP, NEWLINE = (1,), 99
CPU_ROW_COST, GPU_ROW_COST = 0.08, 0.002


def chain(tokens, prior, name="lookup"):
    source = Source(name, 0, prior)
    return [Draft((*TIP, *tokens[: n + 1]), source) for n in range(len(tokens))]


def plan(drafts, row_cost, acceptance=None):
    return plan_tree(TIP, drafts, frozenset({NEWLINE}), acceptance or Acceptance(), row_cost, 8)


def test_dear_rows_make_a_short_chain_and_cheap_ones_a_tree():
    drafts = chain(range(2, 10), 0.6)
    on_cpu, on_gpu = plan(drafts, CPU_ROW_COST), plan(drafts, GPU_ROW_COST)
    assert [len(path) for path in on_cpu.rows] == [2, 3, 4, 5]
    assert sum(on_cpu.blocks.values()) <= 2
    assert len(on_gpu.rows) == 8
    assert set(on_gpu.blocks) >= {TIP, *on_gpu.rows[:6]}


def test_sure_drafts_move_the_masks_to_their_end():
    assert list(plan(chain([2, 3], 0.95), CPU_ROW_COST).blocks) == [(1, 2, 3)]


def test_no_row_is_spent_on_or_after_the_end_of_the_line():
    assert plan(chain([2, NEWLINE], 0.95), CPU_ROW_COST) == ([(1, 2)], {})


def test_sources_that_agree_count_together():
    alone = chain([2], 0.07)
    assert not plan(alone, CPU_ROW_COST).rows
    assert plan(alone + chain([2], 0.07, "mask"), CPU_ROW_COST).rows == [(1, 2)]


def test_masks_that_bring_nothing_are_dropped_and_later_tried_again():
    acceptance = Acceptance()
    assert plan([], CPU_ROW_COST, acceptance).blocks
    for _ in range(100):
        acceptance.add(mask_gain(0), False)
        acceptance.add(mask_gain(1), False)
    assert not plan([], CPU_ROW_COST, acceptance).blocks
    for _ in range(400):
        acceptance.add(mask_gain(0), False, was_judged=False)
    assert plan([], CPU_ROW_COST, acceptance).blocks
