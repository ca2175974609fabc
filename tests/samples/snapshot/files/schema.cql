CREATE TYPE IF NOT EXISTS shop.place (
    floor int,
    name text
);
CREATE TABLE IF NOT EXISTS shop.mixed (
    k int,
    c text,
    s int static,
    id int,
    l list<int>,
    m map<text, int>,
    p place,
    gone int,
    PRIMARY KEY (k, c)
) WITH ID = 9d995620-0347-11f2-ab29-d3ba6f300c58
    AND CLUSTERING ORDER BY (c DESC)
    AND additional_write_policy = '99p'
    AND allow_auto_snapshot = true
    AND bloom_filter_fp_chance = 0.01
    AND caching = {'keys': 'ALL', 'rows_per_partition': 'NONE'}
    AND cdc = false
    AND comment = 'it''s'
    AND compaction = {'class': 'org.apache.cassandra.db.compaction.SizeTieredCompactionStrategy', 'enabled': 'false', 'max_threshold': '32', 'min_threshold': '4'}
    AND compression = {'chunk_length_in_kb': '1', 'class': 'org.apache.cassandra.io.compress.ZstdCompressor'}
    AND memtable = 'default'
    AND crc_check_chance = 1.0
    AND default_time_to_live = 0
    AND extensions = {}
    AND gc_grace_seconds = 864000
    AND incremental_backups = true
    AND max_index_interval = 2048
    AND memtable_flush_period_in_ms = 0
    AND min_index_interval = 128
    AND read_repair = 'BLOCKING'
    AND speculative_retry = '99p';
ALTER TABLE shop.mixed DROP gone USING TIMESTAMP 1798521705691000;
