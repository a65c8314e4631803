from pathlib import Path

import pytest

import orchestrator
from helpers import record, runs_in_process
from orchestrator.cli import main
from orchestrator.config.composition import compose_run
from orchestrator.store.manifest import Manifest
from orchestrator.sweeps.request import read_request
from orchestrator.sweeps.search import Search, search_space

# The return is env.limit, so the right answer of each search is known.
COUNTER = ["env=counter", "algo=spy", "train.worlds=1", "train.steps=4", "eval.episodes=1", "run_dir=s"]


def manifest():
    return Manifest.load(Path("s"))


def test_ranges_follow_the_type_of_their_option():
    Path("my.yaml").write_text(
        "parameters:\n  algo.gamma: {low: 0, high: 1}\n  algo.batch_size: {low: 8, high: 512, log: true}\n"
        "  algo.lr: {low: 1e-6, high: 1, log: true}\n  algo.hidden: [[8], [8, 8]]\n"
        "  algo.clip_norm: [null, 0.5]"
    )
    base = compose_run([]).config.to_dict()
    space = search_space(base, read_request(["sweep=my.yaml"]).varied)
    search = Search(Path("s"), Manifest({"method": "random", "trials": 60}, [], space=space, base=base))
    while search.extend():
        pass
    drawn = {
        key: [job.config["algo"][key.removeprefix("algo.")] for job in search.manifest.jobs] for key in space
    }
    assert len(set(drawn["algo.gamma"])) > 50
    assert all(isinstance(size, int) and 8 <= size <= 512 for size in drawn["algo.batch_size"])
    assert 15 < sum(lr < 1e-3 for lr in drawn["algo.lr"]) < 45
    assert {tuple(hidden) for hidden in drawn["algo.hidden"]} == {(8,), (8, 8)}
    assert set(drawn["algo.clip_norm"]) == {None, 0.5}


def drawn_jobs(*overrides):
    request = read_request([*overrides, "sweep.method=random", "sweep.trials=60"])
    base = compose_run(request.fixed).config.to_dict()
    space = search_space(base, request.varied)
    search = Search(Path("s"), Manifest(request.settings, [], fixed=request.fixed, space=space, base=base))
    while search.extend():
        pass
    Path("s").mkdir()
    search.manifest.save(Path("s"))
    return manifest().jobs


@pytest.mark.parametrize("values", ["tag(log,range(8,513))", "int(tag(log,interval(8,512)))"])
@pytest.mark.parametrize("key", ["algo.batch_size", "algo.update_every", "env.kwargs.size"])
def test_a_log_range_is_of_whole_numbers(key, values):
    drawn = [job.parameters[key] for job in drawn_jobs(f"{key}={values}")]
    assert manifest().space == {key: {"low": 8, "high": 512, "log": True, "integer": True}}
    assert all(type(size) is int for size in drawn) and 20 < sum(size < 64 for size in drawn) < 40


def test_a_searchs_choices_stay_as_typed():
    jobs = drawn_jobs(
        "logger=journal", "logger.journal.name=1.10,1.1,true,'a,b'", "algo.layer_norm=true,false"
    )
    assert {job.config["logger"]["journal"]["name"] for job in jobs} == {"1.10", "1.1", "true", "a,b"}
    assert {repr(job.config["algo"]["layer_norm"]) for job in jobs} == {"True", "False"}
    assert all(compose_run(job.overrides).config.to_dict() == job.config for job in jobs[:10])


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "pick"), [("max", max), ("min", min)])
def test_tpe_closes_in_and_the_winner_runs_again_on_fresh_seeds(mode, pick, in_process, capsys):
    search = ["sweep.method=tpe", "sweep.trials=16", "sweep.final_seeds=2", "sweep.prune=false", "seed=5"]
    assert main(["-m", *COUNTER, *search, "env.limit=interval(1,40)", f"eval.mode={mode}"]) == 0
    scores = [trial.score for trial in manifest().trials]
    assert scores == [trial.parameters["env.limit"] for trial in manifest().trials]
    early, late = sum(scores[:5]) / 5, sum(scores[-5:]) / 5
    assert pick(early, late) == late != early
    assert [job.config["seed"] for job in manifest().jobs if job.final] == [6, 7]
    assert f"eval/return {pick(scores):g} on 2 fresh seeds" in capsys.readouterr().out
    assert orchestrator.run(["config=s/best.yaml"]).metrics["eval/return"] == pick(scores)


@pytest.mark.slow
def test_a_failed_trial_costs_only_itself_and_more_trials_can_be_added(in_process):
    search = ["sweep.method=random", "sweep.trials=5", "sweep.seeds=2", "sweep.final_seeds=0"]
    assert (
        main(
            ["-m", *COUNTER, *search, "env.limit=interval(1,1000)", "env.fail_at=2,null", "sweep.prune=false"]
        )
        == 1
    )
    first = manifest()
    assert {trial.status for trial in first.trials} == {"failed", "finished"}
    assert all((trial.status == "failed") == bool(trial.parameters["env.fail_at"]) for trial in first.trials)
    assert first.trials[first.winner].status == "finished"

    assert main(["resume", "s", "train.steps=8"]) == 2
    assert main(["resume", "s", "sweep.trials=8"]) == 1
    assert (manifest().trials[:5], len(manifest().jobs)) == (first.trials, 16)
    assert len({trial.parameters["env.limit"] for trial in manifest().trials}) == 8


@pytest.mark.slow
def test_a_resumed_search_prunes_the_trial_that_falls_behind():
    search = [
        "sweep.method=random",
        "sweep.trials=3",
        "sweep.final_seeds=0",
        "train.steps=40",
        "sweep.seeds=2",
    ]
    with runs_in_process():
        orchestrator.run(["-m", *COUNTER, *search, "env.limit=interval(10,20)"])
    # Two more trials had been planned when it was killed: one that is slow and far behind, and one ahead.
    plan = Search(Path("s"), manifest())
    for limit, pause in ((1, 0.2), (30, 0.01)):
        plan._add_trial()
        for job in plan.manifest.jobs[-2:]:
            job.config |= {
                "env": job.config["env"] | {"limit": limit},
                "algo": {"name": "spy", "pause": pause},
            }
    plan.manifest.save(Path("s"))

    assert main(["resume", "s", "sweep.trials=5", "jobs=1"]) == 0
    assert [trial.status for trial in manifest().trials] == [*["finished"] * 3, "pruned", "finished"]
    (behind,) = (record(Path("s", job.name)) for job in manifest().jobs if job.trial == 3)
    assert behind["status"] == "pruned" and 10 <= behind["steps"] < 40
    assert (manifest().winner, manifest().trials[4].score) == (4, 30)
