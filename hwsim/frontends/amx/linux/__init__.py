"""What tracing takes on x86-64 Linux. These modules know nothing of tiles.

| Module      | Its part                                                    |
| ----------- | ----------------------------------------------------------- |
| `libc`      | Calls that Python lacks, and the numbers of system calls    |
| `launching` | Starts a program, traced, with a filter on its system calls |
| `ptrace`    | A stopped thread's registers and signals                    |
| `memory`    | Another process's bytes and mappings                        |
| `symbols`   | An address as a function and its source lines               |
"""
