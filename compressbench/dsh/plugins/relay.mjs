// The runtime's only model route. Python makes each call, so no key or address ever enters this process.
import { LlmAdapter } from '@deepseek-ai/dsh-llm'
import { handle, notify } from './channel.mjs'

export const inject = ['llm', 'systemPrompt']

export function apply(ctx, { provider, model, window, system }) {
  const waiting = new Map()
  let calls = 0

  class Relay extends LlmAdapter {
    async resolveModel(_, id) {
      if (id !== model) throw new Error(`only the study's model, ${model}, can be called`)
      return { provider, id, name: id, context: { contextWindow: window } }
    }

    async *stream({ messages, system, tools, maxTokens, purpose }) {
      const call = ++calls
      const { blocks = [], usage, ...finish } = await new Promise((resolve) => {
        waiting.set(call, resolve)
        notify('call', { call, messages, system, tools, maxTokens, purpose })
      })
      waiting.delete(call)
      for (const [index, block] of blocks.entries()) {
        yield { type: 'block-start', index, blockType: block.type }
        yield block.type === 'tool-call'
          ? { type: 'tool-call-delta', index, id: block.id, name: block.name, argumentsDelta: block.arguments }
          : { type: `${block.type}-delta`, index, text: block.text }
        yield { type: 'block-end', index, block }
      }
      if (usage) yield { type: 'usage', usage }
      yield { type: 'finish', ...finish }
    }
  }

  handle('reply', ({ call, reply }) => waiting.get(call)(reply))
  ctx.llm.registerAdapter([provider], new Relay())
  // A section of its own, because the stock one takes {{braces}} for variables.
  ctx.systemPrompt.section({ name: 'scenario', order: 0, text: system, interpolate: false })
}
