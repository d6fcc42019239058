import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acclimate.cloud.memory import Memory, Sample, Settings


def filled(rows, **settings):
    """Rows are (position, label, uncertainty)."""
    memory = Memory(Settings(**{"threshold": 1, "distance_weight": 1, **settings}))
    samples = (Sample(key, np.array([float(x)]), *rest) for key, (x, *rest) in enumerate(rows))
    return memory, [memory.add(sample) for sample in samples]


def test_samples_join_the_nearest_cluster_or_open_one():
    memory, added = filled([(0, 0, 0), (0.5, 0, 0), (5, 0, 0), (4.5, 0, 0)])
    assert [insertion.cluster.number for insertion in added] == [1, 1, 2, 2]
    assert [cluster.centroid[0] for cluster in memory.clusters] == [0.25, 4.75]


@pytest.mark.parametrize(
    ("rows", "evicted"),
    [
        ([(0, 0, 0), (0, 0, 0), (0, 0, 0)], 0),
        ([(0, 0, 0), (0, 0, 0.9), (0, 0, 0)], 1),
        ([(0, 0, 0), (0, 0, 0), (0.9, 0, 0)], 2),
        ([(0, 7, 1), (0, 0, 0), (0, 0, 0)], 1),
    ],
    ids=["oldest", "most-uncertain", "furthest", "never-a-rare-class"],
)
def test_replacement(rows, evicted):
    _, added = filled([*rows, (0, 0, 0)], capacity=3)
    assert added[-1].evicted == [evicted]


def test_only_clusters_created_in_a_row_are_merged_and_the_certain_stay():
    rows = [(0, 0, 0), (10, 0, 0.1), (10, 0, 0.9), (14, 0, 0.2), (2, 0, 0), (30, 0, 0)]
    memory, added = filled(rows, capacity=2, max_clusters=4)
    assert (added[-1].retired, added[-1].evicted) == ((2, 3), [2])
    assert [cluster.centroid[0] for cluster in memory.clusters] == [0, 12, 2, 30]


def test_retrieval_takes_near_clusters_first_and_classes_in_turn():
    rows = [(0, 0, 0), (3, 0, 0.1), (3, 0, 0.2), (3, 1, 0.9), (9, 0, 0)]
    memory, _ = filled(rows)
    assert memory.retrieve(np.array([2.0]), 2, reach=3) == [1, 3]
    assert memory.retrieve(np.array([2.0]), 9, reach=3) == [1, 3, 2, 0]
    assert memory.retrieve(np.array([99.0]), 9, reach=3) == []


@given(st.lists(st.tuples(st.floats(0, 12), st.integers(0, 3), st.floats(0, 1)), max_size=60))
def test_it_stays_bounded_and_accounts_for_every_sample(rows):
    memory, added = filled(rows, capacity=4, max_clusters=3)
    assert len(memory.clusters) <= 3
    assert all(0 < len(cluster) <= 4 for cluster in memory.clusters)
    kept = [key for cluster in memory.clusters for key in cluster.keys]
    assert sorted(kept + [key for i in added for key in i.evicted]) == list(range(len(rows)))
