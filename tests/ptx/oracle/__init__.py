"""An oracle for the hazard checker. It follows the PTX manual, and only `compare` imports hwsim.

| Module | What it does |
| --- | --- |
| `events`, `graph`, `verdict` | The twin: from a list of events to a happens-before graph, and to its hazards |
| `ir`, `render`, `execute` | Small kernels: what they are, their PTX, and their events |
| `stories`, `mutate`, `settled`, `generate` | Random kernels: correct ones, their faults, and which can be judged |
| `compare` | The twin's verdict beside hwsim's |
"""
