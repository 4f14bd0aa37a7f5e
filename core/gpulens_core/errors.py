"""Errors that a user can put right."""


class UserError(Exception):
    """Bad input, usage or set-up. The command line prints the message alone and exits with 2."""
