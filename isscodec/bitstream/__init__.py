"""The syntax of the side-information file. docs/format.md is the specification."""
