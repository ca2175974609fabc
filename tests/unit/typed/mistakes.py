"""A user's mistakes. A comment gives the code of the error that mypy must report on its line."""

import fastcass
import fastcass.ray
import fastcass.tensorflow
from fastcass.torch import CassandraDataset, CassandraIterableDataset, DataLoader

table = fastcass.Table("shop.samples")
fastcass.Table("shop.samples", colums=["label"])  # error: call-arg
fastcass.Table("shop.samples", where=7)  # error: arg-type
fastcass.Table("shop.samples", nulls="drop")  # error: arg-type
table.to_numpy()  # error: attr-defined

table.split([0.5, 0.5], sed=1)  # error: call-arg
table.split(0.5)  # error: arg-type
table.split([0.5, 0.5])[0].size()  # error: attr-defined
table.read(concurency=8)  # error: call-arg
table.read(concurrency="8")  # error: arg-type
table.read(consistency="MOST")  # error: arg-type
table.to_arrow(concurency=8)  # error: call-arg
table.to_arrow(concurrency="8")  # error: arg-type
table.to_arrow(consistency="MOST")  # error: arg-type
table.to_pandas(concurency=8)  # error: call-arg
table.to_pandas(concurrency="8")  # error: arg-type
table.to_pandas(consistency="MOST")  # error: arg-type
table.count(concurency=8)  # error: call-arg
table.count(concurrency="8")  # error: arg-type
table.count(consistency="MOST")  # error: arg-type
print(table.count().rows)  # error: attr-defined
table.estimate(concurency=8)  # error: call-arg
table.estimate(concurrency="8")  # error: arg-type
table.estimate(consistency="MOST")  # error: arg-type
print(table.estimate().partitions)  # error: attr-defined

fastcass.Loader(table, 256, shufle=True)  # error: call-arg
fastcass.Loader(table, 256, device="cuda")  # error: call-arg
fastcass.Loader("shop.samples", 256)  # error: arg-type
fastcass.Loader(table, 256, seed="7")  # error: arg-type
fastcass.Loader(table, 256, compression="gzip")  # error: arg-type
fastcass.Loader(table, 256, sharding="range")  # error: arg-type
fastcass.Loader(table, 256).set_epoch("7")  # error: arg-type
fastcass.Loader(table, 256).setepoch(7)  # error: attr-defined
print(fastcass.Loader(table, 256).stats.row)  # error: attr-defined

DataLoader(table, 256, devise="cuda")  # error: call-arg
DataLoader(table, 256, num_workers="4")  # error: arg-type
DataLoader(table, 256, device=1.5)  # error: arg-type
DataLoader(table, 256, even="fill")  # error: arg-type
DataLoader(table, 256, consistency="MOST")  # error: arg-type
DataLoader(table, 256).set_epoch("7")  # error: arg-type
DataLoader(table, 256).state_dict(step=7)  # error: call-arg
DataLoader(table, 256).setepoch(7)  # error: attr-defined
print(DataLoader(table, 256).stats.row)  # error: attr-defined

CassandraIterableDataset(table, batchsize=256)  # error: call-arg
CassandraIterableDataset(table, 256, pin_memory="yes")  # error: arg-type
CassandraIterableDataset(table, 256, compression="gzip")  # error: arg-type
CassandraIterableDataset(table, 256).setepoch(7)  # error: attr-defined
print(CassandraIterableDataset(table, 256).stats.row)  # error: attr-defined

CassandraDataset(table, key=[1, 2])  # error: call-arg
CassandraDataset(table, keys=7)  # error: arg-type
CassandraDataset(table, consistency="MOST")  # error: arg-type
CassandraDataset(table).set_epoch(7)  # error: attr-defined

fastcass.write("shop.prices", {}, if_exist="upsert")  # error: call-arg
fastcass.write("shop.prices", {}, key=7)  # error: arg-type
fastcass.write("shop.prices", {}, if_exists="replace")  # error: arg-type
print(fastcass.write("shop.prices", {}).row)  # error: attr-defined

fastcass.tensorflow.dataset(table, 256, shufle=True)  # error: call-arg
fastcass.tensorflow.dataset(table, "256")  # error: arg-type
fastcass.tensorflow.dataset(table, 256, compression="gzip")  # error: arg-type
fastcass.tensorflow.distribute(None, table, 256, shufle=True)  # error: call-arg
fastcass.tensorflow.distribute(None, table, 256, rank=0)  # error: call-arg
fastcass.tensorflow.distribute(None, table, 256, seed="7")  # error: arg-type
fastcass.tensorflow.distribute(None, table, 256, compression="gzip")  # error: arg-type

fastcass.ray.read_cassandra(table, override_num_block=4)  # error: call-arg
fastcass.ray.read_cassandra(table, override_num_blocks="4")  # error: arg-type
fastcass.ray.read_cassandra(table, consistency="MOST")  # error: arg-type
