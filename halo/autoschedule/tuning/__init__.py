"""The tuner: it measures other points of the automatic scheduler's space. `halo.tune` is its public face."""
