import { Jetstream } from "@skyware/jetstream";

const endpoint = process.argv[2] ?? "ws://127.0.0.1:2480/subscribe";
const jetstream = new Jetstream({ endpoint, wantedCollections: ["app.bsky.feed.post"] });
jetstream.onCreate("app.bsky.feed.post", ({ did, commit: { rkey, record } }) => {
  if (/\bherons?\b/i.test(record.text)) console.log(`https://bsky.app/profile/${did}/post/${rkey}`);
});
jetstream.on("open", () => console.log("Watching for herons"));
jetstream.start(); // it reconnects by itself, with its cursor
