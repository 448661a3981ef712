// An ordinary Tap consumer. It prints one line of JSON for each thing that the client gives it.
import { createInterface } from "node:readline";
import { SimpleIndexer, Tap } from "@atproto/tap";

const [url, adminPassword] = process.argv.slice(2);
const tap = new Tap(url, { adminPassword });
const print = (value) => console.log(JSON.stringify(value));

const indexer = new SimpleIndexer()
  .record(async ({ did, collection, rkey, action, cid }) => {
    print({ record: { did, path: `${collection}/${rkey}`, action, cid } });
  })
  .identity(async ({ did, handle, status }) => print({ identity: { did, handle, status } }))
  .error((error) => print({ error: `${error} ${error.cause}` }));
tap.channel(indexer).start().then(() => print({ error: "the channel ended" }));

// Each line of input is a call: ["addRepos", [...]].
for await (const line of createInterface({ input: process.stdin })) {
  const [method, argument] = JSON.parse(line);
  print({ answer: (await tap[method](argument)) ?? null });
}
process.exit();
