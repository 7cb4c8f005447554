"""Steering by a loss, once it has shown that it measures progress."""
