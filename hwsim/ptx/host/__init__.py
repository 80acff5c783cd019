"""What a caller touches: devices, modules, kernels and their arguments."""
