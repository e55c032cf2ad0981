"""The Sphinx configuration of the site that `make docs` builds."""

project = "bayesbandit"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give the types, with shapes
napoleon_google_docstring = False
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # a type such as "posterior" in a docstring is prose, not a reference


def prepend_empty_type(app, kind, name, member, options, lines):
    """Keep Napoleon from taking the text before the first colon of an attribute's docstring as its type."""
    if kind in ("attribute", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def setup(app):
    from pygments.lexers.data import JsonLexer

    app.add_lexer("jsonc", JsonLexer)
    app.connect("autodoc-process-docstring", prepend_empty_type, priority=400)  # before Napoleon
