"""The app: clicks in, pages out. It has no statistics of its own.

`server` and `guard` serve the page. Each browser tab gets a `Page` and one object for each module
of `steps`. Those run the library in background `jobs`, and render the macros in `templates`.
"""

lazy from fuzzyfit.app.server import run_app

__all__ = ["run_app"]
