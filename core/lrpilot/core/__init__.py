"""What decides: signals, controllers and one run's state machine, for client and server alike."""
