// `node listen.mjs CLIENT URL COLLECTION` prints what a client gives its user, as lines of JSON.
import { JetstreamSubscription } from "@atcute/jetstream";
import { Jetstream } from "@skyware/jetstream";

const [client, url, collection] = process.argv.slice(2);
const wantedCollections = [collection];
const print = (line) => console.log(JSON.stringify(line));
const opened = () => print({ open: true });

if (client === "skyware") {
  const jetstream = new Jetstream({ endpoint: `${url}/subscribe`, wantedCollections });
  for (const kind of ["commit", "identity", "account"]) {
    jetstream.on(kind, (event) => print({ event }));
  }
  jetstream.on("open", opened);
  jetstream.start();
} else {
  const onError = (error) => print({ error: String(error) });
  const options = { url, wantedCollections, onError, onConnectionOpen: opened };
  for await (const event of new JetstreamSubscription(options)) print({ event });
}
