// Talks to Python over the stdio that the SDK's server uses, which ignores notifications that it does not know.
import { createInterface } from 'node:readline'

const ACTIVE = 2
const handlers = new Map()

const write = (message) => process.stdout.write(`${JSON.stringify(message)}\n`)
export const notify = (method, params) => write({ method, params })
export const handle = (method, handler) => handlers.set(method, handler)

export const inject = ['loader']

export function apply(ctx) {
  ctx.loader.await().then(async () => {
    createInterface({ input: process.stdin }).on('line', receive)
    const rows = [...ctx.loader.entries()].filter((row) => !row.disabled)
    const faults = await Promise.all(rows.map(async (row) => [row.options.name, await fault(row)]))
    write({ id: 'ready', result: faults })
  })
}

async function receive(line) {
  const { method, params } = JSON.parse(line)
  if (!handlers.has(method)) return
  try {
    const result = await handlers.get(method)(params)
    if (params.ticket) write({ id: params.ticket, result })
  } catch (error) {
    write({ id: params.ticket, error: { message: String(error) } })
  }
}

// Why a row is not running, or null. The runtime itself only warns, and goes on without it.
async function fault(row) {
  const { fiber } = row
  if (fiber?.state === ACTIVE) return null
  try {
    await (fiber ? fiber.await() : row.parent.tree.import(row.options.name))
  } catch (error) {
    return String(error)
  }
  const missing = Object.keys(fiber?.inject ?? {}).filter((service) => !fiber.ctx.get(service))
  return missing.length ? `it needs the service ${missing.join(', ')}` : 'it exports no plugin that starts'
}
