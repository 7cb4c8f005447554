"""Policy-gradient experiments on families of tasks, after Sabbioni, Corda and Restelli (2021).

`tasks` rolls a policy out, `estimates` turns episodes into gradients, and `trainer` climbs them
under a rule: one of the `baselines`, or a controller of the service (`served`).
"""
