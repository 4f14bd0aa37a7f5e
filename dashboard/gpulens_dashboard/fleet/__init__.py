"""The front page: what is wrong, how every GPU is doing, and where the GPU-hours went."""
