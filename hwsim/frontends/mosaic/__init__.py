"""Running JAX functions that call Pallas or Mosaic GPU kernels, with no GPU."""

from hwsim.frontends.mosaic.running import run

__all__ = ["run"]
