"""Optimisers and CUDA graphs, which both kinds of learner use."""
