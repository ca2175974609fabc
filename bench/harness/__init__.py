"""What the benchmark modes share: timing, workloads, servers, child processes and options.

Peers import some of these modules in environments that lack fastcass, so this file imports nothing.
"""
