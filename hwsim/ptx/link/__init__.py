"""From a parsed module to a `Program`: what names mean, where variables lie, and the order of the steps."""
