"""The command line: tables in, reports out."""
