"""Meta-policies: step sizes learned by fitted Q-iteration (Sabbioni, Corda and Restelli, 2021).

Training:  stored runs → dataset → training → policy_file
Serving:   policy_file → library → policy → the fqi controller
Both see a trainer through `features`, and both value steps with `clipped_q`.
"""
