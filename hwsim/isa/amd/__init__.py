"""AMD's matrix instructions: MFMA on CDNA, and WMMA on RDNA."""
