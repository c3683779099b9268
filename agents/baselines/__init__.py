"""The control and reference agents, against which the other agents are compared."""
