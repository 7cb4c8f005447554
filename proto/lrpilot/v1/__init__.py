"""The wire contract, and the few rules that both of its ends share."""
