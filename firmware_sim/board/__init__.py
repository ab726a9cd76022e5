"""Boards and their firmware: what they load, their memory and flash, and a stand-in for one on a serial port."""
