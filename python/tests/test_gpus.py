import pytest

from scavenge._gpus import per_node
from snakemake_executor_plugin_scavenge._resources import slurm_request


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu", 1),
        ("gpu:2", 2),
        ("gpu:0", 0),
        ("gpu:a100", 1),
        ("gpu:2080:3", 3),
        ("gpu:1g.5gb:1", 1),
        ("gpu:a100:1,gpu:v100:2", 3),
        ("gres/gpu:2", 2),
        ("gres/gpu=2", 2),
        ("gres:gpu:2", 2),
        ("shard:4", 1),
        ("mps:50", 1),
        ("lscratch:100,gpu:2", 2),
        ("gpu:1,gpumem:20g", 1),
        ("gpumem:20g", 0),
        ("none", 0),
    ],
)
def test_both_plugins_count_the_gpus_in_a_gres(gres, gpus):
    assert per_node({"gres": gres}) == gpus
    assert slurm_request({"gres": gres}).gpus == gpus
    assert slurm_request({"slurm_extra": f"'--gres={gres}'"}).gpus == gpus


def test_a_count_is_for_a_node_a_job_or_a_rank():
    options = [{"gpus_per_node": 3}, {"gpus": "a100:8"}, {"gpus_per_task": 1}, {}]
    assert [per_node(it, nodes=4, ranks=5) for it in options] == [3, 2, 5, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gpus": 1}, "evenly over 2 nodes"),
        ({"gpus": "two"}, "cannot read the GPUs"),
        ({"gres": "'gpu:1'"}, "cannot read the gres"),
        ({"gpus_per_socket": 1}, "cannot be followed"),
    ],
)
def test_what_cannot_be_followed_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        per_node(options, nodes=2)


@pytest.mark.parametrize(
    ("resources", "gpus", "fleet"),
    [
        ({"gpu": 2, "gres": "lscratch:9"}, 2, {"gres": "gpu:2,lscratch:9"}),
        ({"gpu_model": "a100"}, 1, {"gres": "gpu:a100:1"}),
        ({"slurm_extra": "-G 2 -plong"}, 2, {"gres": "gpu:2", "partition": "long"}),
        ({"slurm_partition": "a", "slurm_extra": "--partition b"}, 0, {"partition": "b"}),
        (
            {"slurm_extra": "'--gres gpu:1 --gres-flags=enforce-binding'"},
            1,
            {"gres": "gpu:1", "sbatch": ["--gres-flags=enforce-binding"]},
        ),
    ],
)
def test_a_rules_resources_become_its_pilots_options(resources, gpus, fleet):
    request = slurm_request(resources)
    assert (request.gpus, request.fleet) == (gpus, {"sbatch": [], **fleet})


@pytest.mark.parametrize("extra", ["--gres", "--gre=gpu:1", "-N2", "'--gres=gpu:1"])
def test_a_slurm_extra_that_cannot_be_followed_is_refused(extra):
    with pytest.raises(ValueError):
        slurm_request({"slurm_extra": extra})
