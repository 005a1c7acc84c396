"""What the driver spends on each trial: near-empty trials over four local nodes.

python tests/benchmark_scheduling.py [TRIALS]
"""

import sys
import tempfile
from pathlib import Path

import psutil
from local_clusters import LocalCluster
from support import config_file, events, start_cli, tiny, wait_until, write_images

NODES = 4


def main(trials):
    with tempfile.TemporaryDirectory() as scratch, LocalCluster() as cluster:
        folder, run = Path(scratch), Path(scratch, "run")
        search = {"trials": trials, "concurrency": NODES}
        tree = tiny(write_images(folder / "data", 2), {"linear_probe": {}}, search, epochs=1)
        tree["train"]["lr"] = {"loguniform": [1e-5, 1e-2]}
        cluster.start_head()
        for _ in range(NODES):
            cluster.add_node(1)
        space = config_file(folder, tree)
        command = start_cli("tune", "--space", space, "--out", run, "--address", cluster.address, env=cluster.env)
        driver = psutil.Process(command.pid)

        def reading(at_least):
            wait_until(lambda: len(events(run, "trial_ended")) >= at_least, 900, pause=0.5)
            ended = events(run, "trial_ended")
            return len(ended), ended[-1]["time"], sum(driver.cpu_times()[:2]), driver.memory_info().rss / 1e6

        first, last = reading(2 * NODES), reading(trials - 15)  # without start-up and export
        assert command.wait() == 0, command.stdout.read()
        count, seconds, cpu_seconds, _ = (b - a for a, b in zip(first, last, strict=True))
        print(f"{len(events(run, 'trial_ended'))} trials; {count / seconds:.1f} a second")
        print(f"Driver: {1000 * cpu_seconds / count:.0f} ms of CPU a trial; {first[3]:.0f} MB, then {last[3]:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
