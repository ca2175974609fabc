import threading
from concurrent.futures import Future


def on_threads(function, arguments):
    """The results of one call for each argument. Each has a thread, and all start together.

    They are not an executor's threads: a worker that is forked from one fails as it exits.
    """
    start, results = threading.Barrier(len(arguments)), [Future() for _ in arguments]

    def call(argument, result):
        try:
            start.wait(20)
            result.set_result(function(argument))
        except BaseException as error:
            result.set_exception(error)

    for pair in zip(arguments, results, strict=True):
        threading.Thread(target=call, args=pair, daemon=True).start()
    return [result.result(120) for result in results]
