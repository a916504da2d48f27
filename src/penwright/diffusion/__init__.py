"""Text diffusion: one denoiser, the processes that it learns to reverse, and the loop that samples from them."""
