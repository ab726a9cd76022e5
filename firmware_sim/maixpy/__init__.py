"""MaixPy on a PC: the modules that board scripts import, the two heaps and the script runner."""
