"""What each run's job does, and what befalls it. The seed fixes this, though not the timing of real processes."""

import random
from dataclasses import dataclass

FAULTS = {
    "kill task": 5,
    "kill triggerer": 2,
    "kill scheduler": 1,
    "API noise": 3,
    "API outage": 2,
    "delete worker": 2,
    "delete head": 2,
    "mark task failed": 1,
    "mark task success": 1,
    "mark run failed": 1,
    "clear create_cluster": 1,
    "clear submit_job": 1,
    "clear watch_job": 1,
    "clear run": 1,
}
MOMENTS = ("create_cluster", "submit_job", "watch_job", "job started", "job started", "job exited")
MOST_STARTS = 12


@dataclass(frozen=True)
class Fault:
    kind: str
    #: It strikes `delay` seconds after this task has begun, or the job has done this.
    moment: str
    delay: float


@dataclass(frozen=True)
class Scenario:
    name: str
    dag_id: str = "chaos"
    least_workers: int = 1
    #: The exit code and the seconds of each start of the job.
    exits: tuple = ((0, 0),) * MOST_STARTS
    faults: tuple = ()


def scenario(seed, number):
    draw = random.Random(f"{seed}/{number}")
    [failures] = draw.choices([0, 1, MOST_STARTS], [15, 4, 1])
    exits = tuple((1, 2) if start < failures else (0, draw.randint(6, 14)) for start in range(MOST_STARTS))
    kinds = draw.choices(list(FAULTS), list(FAULTS.values()), k=draw.randint(1, 3))
    faults = tuple(Fault(kind, draw.choice(MOMENTS), round(draw.uniform(0, 4), 1)) for kind in kinds)
    return Scenario(f"s{seed}-r{number}", least_workers=draw.randint(0, 1), exits=exits, faults=faults)


SABOTAGED = {
    "colour": Scenario("colour", "breaks_colour", exits=((1, 0),)),
    "once": Scenario("once", "breaks_once"),
    "gpu": Scenario("gpu", "breaks_gpu"),
}
