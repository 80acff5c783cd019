"""Outside sources of truth, and the generator of hwsim's evidence table. Not part of the package."""
