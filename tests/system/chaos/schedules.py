"""A seed's schedule: a few rounds of trouble, then the same commands with none."""

import random
from dataclasses import replace

from tests.system.chaos.tripwire import PHASES, SIGNALS, Fault
from tests.system.chaos.world import MANIFESTS, STOPPING, Command

# About the operations in each phase of a clean run.
_OPERATIONS = {
    "local": {"plan": 30, "work": 220, "merge": 12, "compaction": 50},
    "s3": {"plan": 30, "work": 70, "merge": 4, "compaction": 30},
}
_FAULTS = {
    "local": [*SIGNALS, *SIGNALS, "full disk"],
    "s3": [*SIGNALS * 3, "full disk", "S3 errors", "S3 lost replies", "S3 delays", "S3 outage"],
}
HOUR = 3600


class Schedule:
    def __init__(self, world, storage, seed, manifests=(*MANIFESTS,)):
        """The first manifest is played, and the second now and then beside it."""
        self._world, self._storage, self._manifests = world, storage, manifests
        self._random = random.Random(f"{storage} {seed}")
        self._shards = None
        self._used = {manifests[0]}

    def play(self, clean):
        rounds = [self._lone_run, self._two_runs, self._stages, self._stages, self._pruned_run]
        for _ in range(self._random.randint(2, 3)):
            self._random.choice(rounds)()
            if self._random.random() < 0.5:
                self._damage()
        for name in sorted(self._used):
            known = self._world.results_files()
            assert self._world.together(self._command("run", name=name)) == [0], "the rerun failed"
            assert (new := self._world.results_files() - known), "the rerun wrote no results"
            if name in STOPPING:
                outputs = self._world.outputs()
                assert all(outputs[file]["stopped"] for file in new), "the rerun did not stop"
        self._world.check_outputs(clean)

    def _lone_run(self):
        # Seldom with workers of its own, since each of those imports everything anew.
        shards = 2 if self._random.random() < 0.2 else 1
        self._world.fired["run with two workers"] += shards - 1
        run = self._command("run", f"--set=shards={shards}", fault=self._fault(*PHASES))
        self._together(replace(run, workers=shards))

    def _two_runs(self):
        self._used |= {*self._manifests}
        self._world.fired["overlapping runs"] += 1
        runs = [
            self._command("run", name=name, fault=self._fault(*PHASES)) for name in self._manifests
        ]
        self._random.choice(runs).fault = None
        runs[1].delay = self._random.uniform(0, 0.2)
        self._together(*runs)

    def _stages(self):
        """As a cluster starts them, and starts again a shard that failed."""
        shards = self._random.choice([count for count in (1, 2, 3) if count != self._shards])
        self._world.fired["changed shard count"] += bool(self._shards or self._world.parts())
        self._shards = shards
        setting = f"--set=shards={shards}"
        if any(
            self._together(self._command("plan", setting, fault=self._fault("plan", odds=0.25)))
        ):
            return
        workers = [
            self._command("work", f"--shard={shard}", fault=self._fault("work", odds=0.5))
            for shard in range(shards)
        ]
        codes = self._together(*workers)
        if any(codes) and self._random.random() < 0.7:
            failed = [worker for worker, code in zip(workers, codes, strict=True) if code]
            codes = self._together(*(Command(worker.arguments) for worker in failed))
        mergers = [
            self._command("merge", fault=self._fault("merge", "compaction"))
            for _ in range(self._random.randint(1, 2))
        ]
        self._together(*mergers, may_lack=any(codes))

    def _pruned_run(self):
        self._world.fired["prune beside a run"] += 1
        sparing = ["--model=other", "--older-than=1"]
        condition = self._random.choice(["--model=served", "--max-size=0"] * 2 + sparing)
        arguments = [
            "cache",
            "prune",
            self._world.manifest(self._manifests[0]),
            condition,
            "--delete",
        ]
        prune = Command(arguments, skew=self._skew(), may_delete=condition not in sparing)
        prune.delay = self._random.uniform(0.1, 0.5 if self._storage == "local" else 1.2)
        run = self._command("run", fault=self._fault(*PHASES, odds=0.3))
        self._together(run, prune, may_lack=prune.may_delete)

    def _damage(self):
        share, bit = self._random.random(), 1 << self._random.randrange(8)
        changes = {
            "truncated part": lambda part: part[: int(share * len(part))],
            "empty part": lambda part: b"",
            "corrupt part": lambda part: _flipped(part, int(share * len(part)), bit),
        }
        kind, place = self._random.choice(list(changes)), self._random.random()
        if parts := self._world.parts():
            self._world.damage(parts[int(place * len(parts))], changes[kind])
            self._world.fired[kind] += 1

    def _together(self, *commands, may_lack=False):
        """A command with no fault of its own succeeds, whatever befalls those beside it."""
        self._world.fired["clocks apart"] += any(command.skew for command in commands)
        codes = self._world.together(*commands)
        for command, code in zip(commands, codes, strict=True):
            if not command.fault or command.fault.kind == "S3 delays":
                assert code == 0 or (may_lack and code == 3), f"{command} ended with {code}"
        return codes

    def _command(self, action, *more, name=None, fault=None):
        manifest = self._world.manifest(name or self._manifests[0])
        return Command([action, manifest, *more], fault, self._skew())

    def _skew(self):
        return self._random.choice([0, 0, 0, 0, HOUR, -HOUR])

    def _fault(self, *phases, odds=1):
        if self._random.random() > odds:
            return None
        if self._manifests[0] in STOPPING and "work" in phases:  # where rounds are decided
            phases = (*phases, *["work"] * 4)
        kind, phase = self._random.choice(_FAULTS[self._storage]), self._random.choice(phases)
        operation = self._random.randrange(_OPERATIONS[self._storage][phase])
        # Some pass within the retries, and some outlast them.
        seconds = 0 if kind in SIGNALS else self._random.choice([0.05, 0.5, 4])
        return Fault(kind, phase, operation, seconds)


def _flipped(content, place, bit):
    return content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :]
