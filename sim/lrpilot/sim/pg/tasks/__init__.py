"""The task families, one a file. A new one needs its file and a line in this table.

Importing this registers each with Gymnasium: `gymnasium.make("lrpilot/Minigolf-v0")`.
"""

import gymnasium

from lrpilot.sim.pg.tasks import cartpole, halfcheetah, minigolf, navigation2d

FAMILIES = {
    family.name: family
    for family in (
        navigation2d.FAMILY,
        minigolf.FAMILY,
        cartpole.FAMILY,
        halfcheetah.FAMILY,
    )
}

for _family in FAMILIES.values():
    gymnasium.register(_family.env_id, _family.entry_point, max_episode_steps=_family.length)
