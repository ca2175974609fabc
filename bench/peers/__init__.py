"""The clients that fastcass is compared with: other drivers, baselines and exported files.

The drivers' processes load neither fastcass nor torch, so this file imports nothing.
"""
