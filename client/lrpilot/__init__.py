"""Ask lrpilot for the next step size instead of sweeping for one."""

import pkgutil

# The wire, server, simulator and command line live in sibling folders of a checkout.
__path__ = pkgutil.extend_path(__path__, __name__)
