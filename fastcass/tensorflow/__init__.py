"""`tf.data` datasets that read from Cassandra."""

from fastcass._util.extras import needs_extra as _needs_extra

with _needs_extra("tensorflow"):
    from fastcass.tensorflow._dataset import dataset
    from fastcass.tensorflow._distribute import distribute

__all__ = ["dataset", "distribute"]
