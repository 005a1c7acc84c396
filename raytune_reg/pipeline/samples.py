"""Loads the samples of a run."""

import pyarrow as pa

from raytune_reg.config.schema import Config
from raytune_reg.data.samples import Samples, load_samples
from raytune_reg.pipeline.noise import inject_noise


def load_run_samples(config: Config, earlier: pa.Table | None = None) -> Samples:
    """Load the samples and inject any label noise. `earlier` is the samples table of a run that is being resumed."""
    clean = load_samples(config.data, config.train.seed, earlier)
    clean.refuse_unreadable()
    return inject_noise(clean, config.data.noise, config.train.seed)
