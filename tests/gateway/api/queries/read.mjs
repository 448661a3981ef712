// Prints what Bluesky's client library, which checks each answer against its lexicon, reads.
// Usage: node read.mjs FOLDER_WITH_NODE_MODULES URL REPO COLLECTION
import { createRequire } from 'node:module'
import { join } from 'node:path'

const [installed, url, repo, collection] = process.argv.slice(2)
const require = createRequire(join(installed, 'package.json'))
const { Client, lexToJson } = await import(require.resolve('@atproto/lex'))
const client = new Client(url)

async function pages(options) {
  const found = []
  do {
    const cursor = found.at(-1)?.cursor
    found.push((await client.listRecords(collection, { repo, cursor, ...options })).body)
  } while (found.at(-1).cursor)
  return found
}

const get = (rkey) =>
  client.getRecord(collection, rkey, { repo }).then(
    (answer) => answer.body,
    (failure) => ({ status: failure.status, error: failure.error }),
  )

const listed = await pages({})
const keys = listed.flatMap((page) => page.records.map((record) => record.uri.split('/').at(-1)))
const records = []
for (const rkey of keys) records.push(await get(rkey))
const reversed = await pages({ reverse: true, limit: 7 })
console.log(JSON.stringify(lexToJson({ listed, reversed, records, missing: await get('missing') })))
