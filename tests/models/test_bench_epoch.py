import pytest

from edgefed.bench.epoch import compare_epochs


@pytest.mark.slow
def test_the_benchmark_times_each_engine_against_the_plan():
    figures = compare_epochs(["bean-cnn"], repeats=1)
    rows = {row["engine"]: row for row in figures["epochs"]}
    assert {"plan", "keras", "keras_steps_per_execution"} <= set(rows)
    (lead,) = figures["leads"]
    fastest = min(row["times_the_plan"] for name, row in rows.items() if name != "plan")
    assert lead["times_the_plan"] == fastest == pytest.approx(figures["geometric_mean"])
    # 768 + 12,288 + 4,096 + 224 multiply-adds forward. The input needs no gradient.
    flops = 2 * 1088 * (3 * 17_376 - 768)
    for row in rows.values():
        assert row["times_the_plan"] == pytest.approx(row["cpu_ms"] / rows["plan"]["cpu_ms"])
        gflops = flops / row["cpu_ms"] / 1e6
        assert row["share_of_sgemm"] == pytest.approx(gflops / figures["sgemm_gflops"])
