// Lends the runtime's pruner and its model routes to Python.
import { BlockAssembler } from '@deepseek-ai/dsh-llm'
import { handle } from './channel.mjs'

export function apply(ctx) {
  const running = new Map()

  handle('prune', ({ blocks }) => ctx.get('toolResultPruner').pruneContent(blocks))
  handle('abort', ({ call }) => running.get(call)?.abort())
  handle('complete', async ({ call, options }) => {
    const reply = new BlockAssembler()
    const controller = new AbortController()
    running.set(call, controller)
    try {
      for await (const chunk of ctx.get('llm').stream({ ...options, signal: controller.signal })) reply.push(chunk)
    } finally {
      running.delete(call)
    }
    return { content: reply.blocks(), usage: reply.usage, finish: reply.finish, replayState: reply.replayState }
  })
}
