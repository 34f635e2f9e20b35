"""Opens what earlier releases stored. Nothing here is needed to follow the rest of the code.

A class's `__setstate__` passes its state through here first. Old state becomes today's, and
today's passes unchanged. Classes are found by their lasting names, so that this imports none.
"""
