"""Boards and their firmware: what they load, how much memory they have and where things lie in flash."""
