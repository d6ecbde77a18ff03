"""The command line: the only code that prints or exits. A command imports the library only when it runs."""
