"""What 100,000 known peers cost beside two, and what an endpoint costs while it sleeps."""

import json

from comparison import Figures, in_turn
from processes import output_of
from setting import Setting
from tables import RERAIL, Goal, Table

BYTES = {"engine": "engine, B a peer", "endpoint": "endpoint, B a peer"}
ASLEEP = "asleep, % of a core"


def peers(setting: Setting) -> Figures:
    """The memory of an idle peer, and each cost with many peers over that with two."""
    command = [str(setting.rerail), "bench", "peers", "--json", f"--seconds={setting.seconds}"]
    report = json.loads(output_of(*command))["peers"]
    figures = {column: float(report["bytes"][key]) for key, column in BYTES.items()}
    for cost in report["costs"]:
        column = f"{cost['of']}, a turn every {cost['turn_every_ns']:,} ns".replace("_", " ")
        figures[column] = float(cost["ratio"]["median"])
    return figures


def idle(setting: Setting) -> Figures:
    """The worse of the figures with and without a posted receive."""
    command = [str(setting.rerail), "bench", "idle", "--json", f"--seconds={setting.seconds}"]
    return {ASLEEP: max(float(it["percent"]) for it in json.loads(output_of(*command))["idle"])}


def run(setting: Setting) -> None:
    """Measures and prints."""
    contender = {RERAIL: lambda: {**peers(setting), **idle(setting)}}
    results = in_turn("scale", contender, setting.runs)
    goals = dict.fromkeys(results[RERAIL], Goal("at most", 1.5))
    goals |= dict.fromkeys(BYTES.values(), Goal("at most", 256)) | {ASLEEP: Goal("at most", 1)}
    table = Table("many peers", goals, results)
    table.add_bounds(goals)
    table.show()
