// Runs the reference PDS and a PLC directory on loopback, with their data in the current folder.
// Usage: node start.mjs FOLDER_WITH_NODE_MODULES PLC_PORT PDS_PORT CONTROL_PORT ADMIN_PASSWORD
import { randomBytes } from 'node:crypto'
import { writeFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import { createRequire } from 'node:module'
import { join } from 'node:path'

const LOOPBACK = '127.0.0.1'
const [installed, plcPort, pdsPort, controlPort, adminPassword] = process.argv.slice(2)

const require = createRequire(join(installed, 'package.json'))
const { PDS, scripts } = await import(require.resolve('@atproto/pds'))
const { Database, PlcServer } = require('@did-plc/server')

// Neither server has a setting for the interface, and both would take every one.
function keepToLoopback({ app }) {
  const listen = app.listen
  app.listen = (port) => listen.call(app, port, LOOPBACK)
}

const directory = PlcServer.create({ db: Database.mock(), port: Number(plcPort) })
keepToLoopback(directory)
await directory.start()

const pds = await PDS.fromEnv({
  port: Number(pdsPort),
  didPlcUrl: `http://localhost:${plcPort}`,
  devMode: true,
  inviteRequired: false,
  dataDirectory: '.',
  blobstoreDiskLocation: 'blobs',
  adminPassword,
  jwtSecret: randomBytes(32).toString('hex'),
  plcRotationKeyK256PrivateKeyHex: randomBytes(32).toString('hex'),
})
keepToLoopback(pds)
await pds.start()

// What an operator does on the server itself, for want of an XRPC method: POST /ACTION/DID.
const actions = {
  async 'rotate-key'(did) {
    const { keyLocation } = await pds.ctx.actorStore.getLocation(did)
    await writeFile(keyLocation, randomBytes(32))
    await scripts['rotate-keys'](pds.ctx, [did])
  },
  async tombstone(did) {
    await pds.ctx.plcClient.tombstone(did, pds.ctx.plcRotationKey)
    await pds.ctx.sequencer.sequenceIdentity(did)
  },
}

createServer(async (request, response) => {
  const [, action, did] = request.url.split('/')
  try {
    await actions[action](did)
    response.end()
  } catch (error) {
    response.writeHead(500).end(String(error))
  }
}).listen(Number(controlPort), LOOPBACK, () => console.log('ready'))
