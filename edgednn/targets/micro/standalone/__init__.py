"""A second reading of an int8 .tflite, as a program that needs no interpreter. `deploy.standalone` writes it as C.

lowering -> channels -> fusion -> schedule -> planning
"""

from edgednn.targets.micro.standalone.planning import Program, plan_program

__all__ = ["Program", "plan_program"]
