"""What travels to the machine with the GPU, and runs there as `python3 -m gpu_check`."""
