"""Deliveries: a tested plan, its approval, its evidence and its final review."""
