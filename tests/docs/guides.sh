#!/bin/sh
# Runs guides_test.py in the Python that has the tests' packages.
exec "${VIRTUAL_ENV:+$VIRTUAL_ENV/bin/}python3" "$(dirname "$0")/guides_test.py" "$@"
