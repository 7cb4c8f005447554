"""Meta-policies: step sizes learned by fitted Q-iteration (Sabbioni, Corda and Restelli, 2021).

Training:  stored runs → dataset and step_recipe, or stretch_recipe → training → policy_file
Serving:   policy_file → library → policy → the fqi controller
Both see a trainer through `features` or `stretches`, and both value steps with `clipped_q`.
"""
