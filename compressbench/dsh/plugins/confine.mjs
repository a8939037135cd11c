// Keeps the file tools inside the scenario's folder. The stock read-only mode lets them read anywhere.
import { relative, resolve, sep } from 'node:path'
import { notify } from './channel.mjs'

const PATH_ARGUMENTS = { read: 'file_path', glob: 'path', grep: 'path' }

export const inject = ['tools']

export function apply(ctx, { root }) {
  // The folder is a fresh copy with no links in it, so a path's spelling says where it leads.
  ctx.tools.guard(({ name, arguments: given }) => {
    const path = Object.hasOwn(PATH_ARGUMENTS, name) ? given?.[PATH_ARGUMENTS[name]] : undefined
    if (typeof path !== 'string') return
    const climbs = path.split(/[\\/]/).includes('..')
    if (climbs || !(resolve(root, path) + sep).startsWith(root + sep))
      return "the path is outside the folder; use a relative path without '..'"
  })

  // Where a pruner cuts a result must not depend on the length of a temporary folder's name.
  ctx.on('tools/execute', async ({ name }, next) => {
    const result = await next()
    if (name !== 'read' || result.isError) return result
    const path = relative(root, result.value.path).replaceAll(sep, '/')
    return { ...result, value: { ...result.value, path } }
  })

  // A plugin can cut a result before the log sees it, so Python is told what the tool itself gave.
  ctx.on('tools/post-execute', ({ callId }, { content }, next) => {
    notify('result', { callId, content })
    return next()
  }, { prepend: true })
}
