"""`auto` against swept rates on the deep RL test bed."""
