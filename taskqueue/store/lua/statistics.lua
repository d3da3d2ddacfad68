-- Counts for metrics and health checks: {tasks per shelf, tasks ever lost, {{queue, depth, oldest age}, ...}}.
--include upkeep
upkeep()
local counts, queues = {}, {}
for i, shelf in ipairs(A.shelves) do counts[i] = call('ZCARD', NS .. 'index:' .. shelf) end
for _, list in ipairs(call('SRANDMEMBER', NS .. 'lists', 10 * BATCH)) do
  local oldest = load_task(call('ZRANGE', list .. ':ready', 0, 0)[1] or '')
  if oldest then
    table.insert(queues, {oldest.queue, call('ZCARD', list .. ':ready'), NOW - oldest.queued})
  end
end
return {counts, tonumber(call('HGET', NS .. 'counters', 'lost')) or 0, queues}
