"""Profiles a job from a second process, for `nvlinkmon run` and `nvlinkmon.api`."""
