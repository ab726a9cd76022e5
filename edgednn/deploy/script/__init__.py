"""The scripts that a K210 board runs, written for MaixPy's old MicroPython."""
