"""Documents, the lazy corpus that cleans them, and the calls that make one."""
