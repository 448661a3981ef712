// Prints each change of a record: `npm ci`, then `node consume.mjs BROKER [TOPIC]`.
import kafkajs from "kafkajs";
import lz4 from "lz4-napi";

const { CompressionCodecs, CompressionTypes, Kafka, logLevel } = kafkajs;
const [broker, topic = "standpipe.events"] = process.argv.slice(2);

// Standpipe compresses with lz4, for which KafkaJS has no codec of its own.
// The package lz4js will not do: it garbles large batches.
CompressionCodecs[CompressionTypes.LZ4] = () => ({ decompress: lz4.decompressFrame });

const kafka = new Kafka({ brokers: [broker], logLevel: logLevel.ERROR });
const consumer = kafka.consumer({
  groupId: `${topic}-node`,
  readUncommitted: false,
  maxBytesPerPartition: 10 << 20, // more than the largest batch
});
consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || process.exit(1));
await consumer.subscribe({ topics: [topic], fromBeginning: true });
await consumer.run({
  eachMessage: async ({ message: { key, value } }) => {
    // A tombstone follows each delete, and after compaction is all that is left of it.
    if (value === null) return console.log(`delete ${key}`);
    const { type, record } = JSON.parse(value);
    if (type === "record" && record.action !== "delete") console.log(`put ${key} ${record.cid}`);
  },
});
