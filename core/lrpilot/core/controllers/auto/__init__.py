"""The default controller. docs/auto.md says what to send, and what each rule does."""
