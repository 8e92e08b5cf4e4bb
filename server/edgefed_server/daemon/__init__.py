"""`edgefed server run`: the three ports, the queue of training sessions, and the schedules."""
