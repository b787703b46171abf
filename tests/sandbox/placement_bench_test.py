"""`baton bench placement`. Its simulation is seeded, so only its speed varies."""


def test_the_papers_cluster_is_filled_evenly(baton):
    rows = {row["name"]: row for row in baton.json("bench", "placement", "--rounds", 1)["rows"]}
    assert rows["peak_sandboxes"]["ours"] >= max(380_000, rows["peak_sandboxes"]["peer"])
    assert rows["max_over_mean_load"]["ours"] <= 1.1 < rows["max_over_mean_load"]["peer"]
    assert rows["image_cached"]["ratio"] > 1 and rows["placements_per_second"]["ours"] > 0
