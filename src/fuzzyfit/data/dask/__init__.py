"""Tables larger than memory. Dask is an extra, so nothing here is imported until it is needed.

`partitions` runs a function on every partition of a Dask DataFrame or of a directory of `files`.
`dataset` turns that into a `Dataset`, and into the `BlockSource` that solvers take.
"""

from importlib.util import find_spec

from fuzzyfit.errors import InputError

if not (find_spec("dask") and find_spec("distributed")):
    raise InputError(
        "A directory or pattern of files needs Dask. In your clone of fuzzyfit, run: "
        'pip install ".[dask]"'
    )
