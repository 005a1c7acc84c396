"""Kills a search at random moments, resumes it each time, and checks that nothing was lost.

python tests/soak_kills.py [KILLS]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from support import (
    assert_every_trial_accounted_for,
    cli,
    config_file,
    curves,
    events,
    family_of,
    small_search,
    start_cli,
    survivors,
    uninterrupted_curves,
    wait_until,
    write_images,
)


def main(kills):
    rng, trials, phases, left = random.Random(0), 3 * kills, [], 0
    with tempfile.TemporaryDirectory() as scratch:
        folder, run = Path(scratch), Path(scratch, "run")
        tree = small_search(write_images(folder / "data", 15), trials, epochs=12, concurrency=2, cpus_per_worker=1)
        command = "tune", "--space", config_file(folder, tree), "--out", run, "--resume"
        for _ in range(kills):
            before, driver = len(events(run, "epoch_done")), start_cli(*command)
            # Start-up takes far longer than these trials, so three kills in four wait for training.
            in_training = rng.random() < 0.75
            if in_training:
                wait_until(lambda before=before: len(events(run, "epoch_done")) > before)
            time.sleep(rng.uniform(0, 0.5 if in_training else 15))
            assert driver.poll() is None, driver.stdout.read()
            family = family_of(driver.pid)
            driver.kill()
            phases.append(len(events(run, "epoch_done")) > before)
            left += len(survivors(family, 15))
        assert cli(*command).returncode == 0
        assert_every_trial_accounted_for(run, trials)
        exact = sum(curves(run, trial) == uninterrupted_curves(run, trial) for trial in range(trials))
    print(f"{kills} kills, {sum(phases)} of them in training; {left} processes outlived a driver")
    print(f"All {trials} trials accounted for; {exact} equal an uninterrupted run in every scalar of every epoch")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
