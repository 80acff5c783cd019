"""Running typed terms.

A value has a row for each of the loop iterations that run at once, or one row if they all agree, and a column for each
lane. `batching.py` says why that gives the results of running them in order.
"""
