"""Prepares the API reference: which names it lists, and how it shows their examples."""

import re

import griffe


class Reference(griffe.Extension):
    def on_instance(self, *, obj, **unused):
        """Show the examples in docstrings as code."""
        if obj.docstring:
            fenced = r"```pycon\n\g<0>\n```"
            obj.docstring.value = re.sub(r"^>>> .*(\n.+)*", fenced, obj.docstring.value, flags=re.M)

    def on_module(self, *, mod, **unused):
        """List what a package imports as its own, so that the names are those that users type."""
        if mod.is_init_module:
            for member in mod.members.values():
                if member.is_alias and member.target_path.startswith("dezero."):
                    member.public = not member.is_module
