"""Agreeing on the data under differential privacy.

The leader asks a few rounds of questions, each with its price. Every owner keeps its own account,
and answers nothing beyond the job's budget. The schema follows from the noisy answers alone.
"""
