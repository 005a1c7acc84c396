"""A private Ray's workers import this as they start, while the driver is still setting Tune up."""

import gc

from raytune_reg import imports

with imports.quickly():
    import raytune_reg.search.trial_actor  # noqa: F401
gc.freeze()
