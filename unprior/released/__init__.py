"""Functions and classes of earlier releases that have no successor of the same shape, on top of today's code.

Programs reach them under their old names, through `unprior/moves.toml`. Nothing else imports them.
"""
