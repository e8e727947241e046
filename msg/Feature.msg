# One named part of the agents' input. arepo_core/policy/features.py lists them.
string name
float32[] values
