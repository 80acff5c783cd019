"""Happens-before, for the Python API and the PTX runner alike.

`stamps` says who accessed memory and when, `shadow` remembers that for each byte, and `clocks` say what each thread
knows of it. `queues`, `mbarriers` and `signals` are the ways in which a thread comes to know more.
"""
