"""SciPy, with derivatives: `import dezero.scipy as scipy`.

SciPy computes the values. On plain data, and for every name without a derivative, this is SciPy.
"""

from dezero.optional import require
from dezero.passthrough import pass_through

pass_through(globals(), require("scipy", "scipy"))
