"""The read tasks themselves, run by hand in a subprocess, without a Ray cluster."""

import json
import subprocess
import sys

SCRIPT = """if True:
    import json, sys, ray.data, fastcass, fastcass.ray
    from fastcass._pipeline.opening import TableHandle

    ray.data.read_datasource = lambda source, **options: (source, options)
    table = fastcass.Table("ks.t", "id", cluster=sys.argv[1])
    source, options = fastcass.ray.read_cassandra(table, concurrency=6, max_rows_per_s=3e6)
    used, opening = set(), TableHandle.open
    TableHandle.open = lambda handle: used.add(handle.request.settings) or opening(handle)
    keys = [[key for block in task() for key in block["id"].to_pylist()]
            for task in source.get_read_tasks(7)]
    (share,) = used
    print(json.dumps([keys, options["concurrency"], share.concurrency, share.max_rows_per_s]))
"""


def test_tasks_share_the_ring_and_the_bounds(node):
    command = [sys.executable, "-c", SCRIPT, node.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    keys, at_once, pages_each, rate_each = json.loads(done.stdout)
    assert (len(keys), [key for part in keys for key in part]) == (7, list(range(5000)))
    assert (at_once * pages_each, at_once * rate_each) == (6, 3e6)


REMOTE_OPTIONS = """if True:
    import inspect, json, sys, ray.data, fastcass, fastcass.ray

    def passed(signature, **options):
        def read(source, **keywords):
            return {name: keywords[name] for name in keywords.keys() - ours}

        ours, read.__signature__ = {"concurrency", "override_num_blocks"}, signature
        ray.data.read_datasource = read
        try:
            return fastcass.ray.read_cassandra(table, ray_remote_args=options)
        except fastcass.Error as error:
            return str(error)

    table = fastcass.Table("ks.t", "id", cluster=sys.argv[1])
    own = inspect.signature(ray.data.read_datasource)
    *named, rest = (each for each in own.parameters.values() if each.name != "ray_remote_args")
    old = inspect.Parameter("ray_remote_args", inspect.Parameter.KEYWORD_ONLY)
    before, after = (own.replace(parameters=[*named, *more, rest]) for more in ([old], []))
    print(json.dumps([
        [passed(each), passed(each, num_cpus=2), passed(each, num_cpus=2, no_such_option=1)]
        for each in (before, after)
    ]))
"""


def test_remote_options_reach_ray_before_and_after_it_drops_ray_remote_args(node):
    command = [sys.executable, "-c", REMOTE_OPTIONS, node.address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    before, after = json.loads(done.stdout)
    assert before[:2] == after[:2] == [{}, {"num_cpus": 2}]
    assert before[2] == {"num_cpus": 2, "ray_remote_args": {"no_such_option": 1}}
    assert "does not take no_such_option" in after[2]
