"""How `auto` compares with swept schedules, and with holding the start rate."""
