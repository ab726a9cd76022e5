import random
from itertools import combinations

import pytest

from edgednn.memory import LiveBlock, Overlap, Peak, Plan, peak, plan


def alone(*blocks):
    return [[(0, block)] for block in blocks]


def network(seed, count):
    """Lifetimes like a network's: most tensors die at the next step, some are skip connections."""
    chance = random.Random(seed)
    lives = (chance.choice([1, 1, 1, 1, 2, 3, 4, 12]) for _ in range(count))
    return alone(*(LiveBlock(chance.randint(1, 5000), step, step + life) for step, life in enumerate(lives)))


def assert_sound(groups, result, alignment, overlaps=()):
    allowed = {(overlap.read, overlap.written): overlap.distance for overlap in overlaps}
    placed = [(index, result.offsets[index] + at, block) for index, group in enumerate(groups) for at, block in group]
    assert all(base >= 0 and base % alignment == 0 for base in result.offsets)
    assert all(start + block.size <= result.size for _, start, block in placed)
    for (one, start, block), (other, other_start, other_block) in combinations(placed, 2):
        together = one != other and block.first <= other_block.last and other_block.first <= block.last
        if together and start < other_start + other_block.size and other_start < start + block.size:
            assert start - other_start >= allowed[one, other]


def test_nothing_to_place():
    assert plan([], 16) == Plan((), 0)
    assert peak([]) == Peak(0, 0)


def test_peak_counts_aligned_sizes_and_names_the_step():
    assert peak(alone(LiveBlock(10, 0, 1), LiveBlock(20, 1, 2), LiveBlock(40, 2, 3)), 16) == Peak(80, 2)


@pytest.mark.parametrize("count", [2, 5, 30, 300, 5000])
def test_a_chain_reaches_the_bound(count):
    for seed in range(max(1, 600 // count)):
        chance = random.Random(seed)
        groups = alone(*(LiveBlock(chance.randint(1, 9000), step, step + 1) for step in range(count)))
        assert plan(groups, 16).size == peak(groups, 16).size


def test_networks_nearly_always_reach_the_bound():
    ratios = []
    for seed in range(40):
        groups = network(seed, 60)
        result = plan(groups, 16)
        assert_sound(groups, result, 16)
        ratios.append(result.size / peak(groups, 16).size)
    assert sum(ratio == 1 for ratio in ratios) >= 36
    assert max(ratios) < 1.05


def test_a_limit_at_the_bound_is_met():
    for seed in range(40):
        groups = network(seed, 60)
        bound = peak(groups, 64).size
        assert plan(groups, 64, limit=bound).size == bound


def test_an_impossible_limit_still_gives_a_plan():
    assert plan(alone(LiveBlock(64, 0, 1), LiveBlock(64, 1, 2)), 64, limit=100).size == 128


def test_other_blocks_use_a_members_space_outside_its_lifetime():
    groups = [[(0, LiveBlock(100, 0, 3)), (100, LiveBlock(100, 2, 3))], *alone(LiveBlock(100, 0, 1))]
    assert plan(groups) == Plan((0, 100), 200)


def test_members_that_lie_over_each_other_count_once():
    assert peak([[(0, LiveBlock(64, 0, 1)), (64, LiveBlock(64, 1, 1)), (0, LiveBlock(128, 1, 2))]]).size == 128


@pytest.mark.parametrize("seed", range(20))
def test_groups_never_collide(seed):
    chance = random.Random(seed)
    blocks = [block for ((_, block),) in network(seed, 40)]
    groups = []
    while blocks:
        members = [blocks.pop() for _ in range(min(chance.choice([1, 1, 2, 3]), len(blocks)))]
        groups.append([(sum(block.size for block in members[:at]), member) for at, member in enumerate(members)])
    result = plan(groups, 64)
    assert_sound(groups, result, 64)
    assert result.size >= peak(groups, 64).size
    assert result == plan(groups, 64)


def test_an_output_slides_under_its_input():
    groups = alone(LiveBlock(1000, 0, 1), LiveBlock(1000, 1, 2), LiveBlock(1000, 2, 3))
    assert plan(groups, 16, overlaps=[Overlap(1, 0, 20), Overlap(2, 1, 0)]) == Plan((32, 0, 0), 1040)


@pytest.mark.parametrize("seed", range(20))
def test_overlaps_keep_their_distance(seed):
    chance = random.Random(seed)
    groups = network(seed, 30)
    dying = [step for step, ((_, block),) in enumerate(groups[:-1]) if block.last == step + 1]
    overlaps = [Overlap(step + 1, step, chance.choice([0, 0, 50, 3000])) for step in dying]
    result = plan(groups, 16, overlaps=overlaps)
    assert_sound(groups, result, 16, overlaps)
    assert peak(groups, 16, overlaps).size <= result.size <= plan(groups, 16).size
