"""The Numba engine. Importing any module here imports Numba, so rules do it only on demand."""
