"""The `propagation` stage: questions that the boxes answer, asked of other images (Kil et al. 2021)."""
