"""Mapping in threads, and the cache that they share."""

import threading
import time

import pytest

from blendr.arrays import threads

LARGE = threads.MIN_PARALLEL_ELEMENT_COUNT


def test_nested_maps_return_results_in_order():
    def sum_row(row):
        return threads.map_tasks(lambda column: sum(threads.map_parallel(abs, [row, -column], LARGE)), range(4), 3)

    assert threads.map_tasks(sum_row, range(6), 3) == [[row + column for column in range(4)] for row in range(6)]


def test_nested_tasks_share_their_threads():
    thread_ids = set()

    def record_thread(_):
        time.sleep(0.002)
        thread_ids.add(threading.get_ident())

    threads.map_tasks(lambda _: threads.map_tasks(record_thread, range(5), 3), range(5), 3)
    assert len(thread_ids) <= 3


def test_the_error_of_the_first_failing_item_is_raised_and_later_items_do_not_start():
    started_items = []

    def fail_from_two(item):
        started_items.append(item)
        time.sleep(0.02 if item == 2 else 0)
        if item >= 2:
            raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 2"):
        threads.map_tasks(fail_from_two, range(100), 3)
    assert max(started_items) <= 4


def test_concurrent_callers_compute_a_key_once():
    results, calls = {}, []

    def compute():
        calls.append(None)
        time.sleep(0.02)
        return len(calls)

    assert threads.map_tasks(lambda _: threads.compute_once(results, "key", compute), range(4), 4) == [1] * 4


def test_a_waiting_thread_processes_the_items_of_a_nested_map():
    outer_barrier, inner_barrier = threading.Barrier(2, timeout=30), threading.Barrier(2, timeout=30)
    caller = threading.current_thread()

    def start_nested_map(_):
        outer_barrier.wait()  # one item for each thread
        if threading.current_thread() is caller:
            return []
        return threads.map_tasks(lambda _: inner_barrier.wait(), range(2), 2)  # needs both threads

    assert sorted(map(sorted, threads.map_tasks(start_nested_map, range(2), 2))) == [[], [0, 1]]
