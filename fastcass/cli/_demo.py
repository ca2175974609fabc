"""`fastcass demo`."""

import click

from fastcass._util.extras import needs_extra


@click.command()
@click.option("--epochs", type=click.IntRange(1), default=15, show_default=True, help="Passes.")
def demo(epochs: int) -> None:
    """Train a small model from a temporary local Cassandra.

    The data is scikit-learn's copy of the UCI handwritten digits.
    """
    with needs_extra("demo"):
        from fastcass.cli import _digits
        from fastcass.local import LocalCassandra

    click.echo("Starting a temporary Cassandra...")
    with LocalCassandra(port=0) as node:
        with node.connect() as session:
            train, test = _digits.store(session, node.address)
        click.echo(f"Stored the digits in {train.name} and {test.name}.")
        result = _digits.train_and_test(train, test, epochs)
    click.echo(f"Accuracy on {result.test_rows} test rows: {result.accuracy:.1%}")
    click.echo(f"Training, model included: {result.rows_per_s:,.0f} rows/s")
