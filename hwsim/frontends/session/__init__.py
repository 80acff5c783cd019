"""One simulated GPU, into which every front end installs itself.

| Module       | Its part                                                      |
| ------------ | ------------------------------------------------------------- |
| `settings`   | What the user chose, by flags or in `hwsim.toml`              |
| `properties` | What the device says of itself                                |
| `session`    | The `Device`, and the one way in which work gets to it        |
| `withheld`   | Results that the host has not yet waited for                  |
| `report`     | Events as they happen, from all the processes of a run        |
| `programs`   | How a program starts, is interrupted and ends                 |
| `summary`    | Those events summed up, as text, JSON and JUnit's properties  |
"""
