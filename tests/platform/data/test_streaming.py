import json

import pyarrow as pa
import pytest
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from heliostat.data import files, read_table, read_text, stream_batches, stream_table, stream_text
from heliostat_base.errors import UsageError


@pytest.fixture
def connected(cluster):
    ray.init(cluster.address, log_to_driver=False)
    yield
    ray.shutdown()


@pytest.fixture
def corpus(tmp_path):
    """The first file is the slowest to read, so that an unordered stream would put it later."""
    for part, count in enumerate([60_000, 1, 0, 500]):
        lines = (json.dumps({"text": f"{part}-{line} " + "x" * 200, "n": line}) for line in range(count))
        (tmp_path / f"{part}.jsonl").write_text("\n".join(lines))
    return tmp_path


@pytest.mark.slow
def test_a_streamed_table_equals_a_read_one(connected, corpus):
    blocks = stream_table(corpus, ["N"]).iter_batches(batch_size=None, batch_format="pyarrow")
    assert pa.concat_tables(blocks).equals(read_table(corpus, ["N"]))


@pytest.mark.parametrize("from_bytes", [0, 1 << 40])
def test_batches_come_in_order_with_or_without_reading_ahead(connected, corpus, from_bytes, monkeypatch):
    monkeypatch.setattr(files, "RAY_DATA_FROM_BYTES", from_bytes)
    assert pa.concat_tables(stream_batches(corpus)).equals(read_table(corpus))


def test_streamed_csv_keeps_the_first_types(connected, tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n0.5,x\n")
    (tmp_path / "2.csv").write_text("b;a\n7;2\n8;2,5\n")
    assert stream_table(tmp_path).take_all() == [
        {"a": 0.5, "b": "x"},
        {"a": 2, "b": "7"},
        {"a": 2.5, "b": "8"},
    ]


def test_workers_that_hold_every_cpu_still_stream(connected, corpus):
    @ray.remote(num_cpus=2)
    def worker(source):
        import sys

        from heliostat.data import documents

        files.RAY_DATA_FROM_BYTES = 0
        return list(documents.stream_text(source, shard=1, shards=3)), "heliostat.data.streaming" in sys.modules

    # As Ray Train places its workers.
    group = ray.util.placement_group([{"CPU": 2}])
    strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    try:
        texts, used_ray_data = ray.get(worker.options(scheduling_strategy=strategy).remote(corpus), timeout=180)
    finally:
        ray.util.remove_placement_group(group)
    assert used_ray_data
    assert texts == read_text(corpus)[1::3]


def test_an_error_in_a_task_arrives_as_one_message(connected, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "RAY_DATA_FROM_BYTES", 0)
    (tmp_path / "a.jsonl").write_text('"first"\nbroken\n')
    with pytest.raises(UsageError, match="line 2: not valid JSON") as error:
        list(stream_text(tmp_path / "a.jsonl"))
    assert "\n" not in str(error.value)
