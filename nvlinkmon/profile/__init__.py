"""Turns readings into the profile of a job: its bytes, bursts and phases, and what stands out."""
