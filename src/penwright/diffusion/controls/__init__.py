"""Steering a continuous process with classifiers that read its noised vectors (Li et al. 2022, section 5)."""
