"""Stand-ins for a GPU, under which programs and test suites run unchanged.

A front end holds no semantics: it turns a framework's calls into calls on one `hwsim.ptx.Device`.
"""
