"""Has the API reference show the examples in docstrings as code."""

import re

import griffe


class FenceDoctests(griffe.Extension):
    def on_instance(self, *, obj, **unused):
        if obj.docstring:
            fenced = r"```pycon\n\g<0>\n```"
            obj.docstring.value = re.sub(r"^>>> .*(\n.+)*", fenced, obj.docstring.value, flags=re.M)
