"""The trainer: labels uploads with a teacher, and distils one signed profile per condition."""
