"""What the API returns: a document's Struct combined with the methods that render and save it.

The classes are split by command group, so that a process creates only the Structs that it needs.
"""
