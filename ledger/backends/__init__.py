"""The learners behind one protocol: `base` defines it, and `registry` lists its implementations.

No code outside this package decides what a run can do from the call that made it. It asks `registry.has_capability`.
"""
