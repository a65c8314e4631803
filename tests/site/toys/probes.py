"""A learner and a logger that show what the core gives them."""

import json
import time
from dataclasses import dataclass

from orchestrator import AlgoPlugin, Learner, Logger, LoggerPlugin, Trait, hookimpl, option
from toys import blank_curves

TRANSITIONS = []


@dataclass
class SpyOptions:
    pause: float = 0.0


class Spy(Learner):
    """Acts at random, and keeps its transitions in TRANSITIONS."""

    def __init__(self, options, context):
        from orchestrator.blocks import RandomPolicy

        self.policy, self.pause = RandomPolicy(options, context), options.pause
        TRANSITIONS.clear()

    def act(self, view):
        time.sleep(self.pause)
        return self.policy.act(view)

    def learn(self, transition):
        TRANSITIONS.append(transition)
        return {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@dataclass
class JournalOptions:
    file: str = option("journal.jsonl", "Where the calls go, in the run directory", path=True)
    name: str = "unnamed"
    fail: bool = False


class Journal(Logger):
    def __init__(self, options, run):
        self.file, self.fail = run.dir / options.file, options.fail
        self.note("start", run.id, run.step)

    def note(self, *call):
        with self.file.open("a") as journal:
            print(json.dumps(call), file=journal)

    def metrics(self, step, values):
        if self.fail:
            raise ConnectionError("the tracker is down")
        self.note("metrics", step, values)

    def media(self, step, name, path):
        self.note("media", step, path.name)

    def end(self, status, summary):
        self.note("end", status, summary)


@hookimpl
def orchestrator_plugins():
    blank_curves.use_in_this_process()
    return [
        AlgoPlugin("spy", Spy, SpyOptions, policy="orchestrator.blocks:RandomPolicy", handles=set(Trait)),
        LoggerPlugin("journal", Journal, JournalOptions),
    ]
